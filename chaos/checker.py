"""Holds one task's journal, events and final state against the promises. It imports nothing of the library."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from chaos import plans
from chaos.breaches import Breach, differ
from chaos.evidence import Evidence
from chaos.journal import Entry, effects
from chaos.reference import Expected, expect
from chaos.wait_checks import check_waits


def check(evidence: Evidence, journal: list[Entry]) -> list[Breach]:
    if evidence.plan.damage:
        return list(_damaged(evidence))
    breaches = [*_fencing(evidence, journal), *_repeats(evidence), *_contexts(journal), *_effects(evidence, journal)]
    breaches += [*_consent(evidence, journal), *_payments(evidence, journal), *_undamaged(evidence)]
    breaches += check_waits(evidence, journal)
    if evidence.stuck:
        return [*breaches, Breach("stuck", evidence.stuck)]
    expected = expect(evidence.plan, evidence.results)
    return [*breaches, *_ending(evidence, expected), *_writes(evidence, expected), *_shown(evidence, journal)]


def _fencing(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    """Replays the events to learn which attempt held each step when something of it landed."""
    holder: dict[str, int] = {}
    committer: dict[str, int] = {}
    started: Counter[str] = Counter()
    noted_under: dict[str, int | None] = {}
    for event in evidence.events:
        step = event.step or ""
        if event.type == "step.started":
            started[step] += 1
            if step in holder:
                yield Breach("1", f"{step} was claimed while attempt {holder[step]} held it")
            holder[step] = int(event.data["attempt"])
            yield from differ("4", f"the number of an attempt at {step}", holder[step], started[step])
        elif event.type == "note.added":
            noted_under[event.data["ref"]] = holder.get(step)
        elif event.type == "step.succeeded" and step in holder:
            committer[step] = holder.pop(step)
        elif event.type.startswith("step.") and event.type != "step.context":
            holder.pop(step, None)
    for entry in journal:
        if entry.kind == "noted":
            ref = entry.data["ref"]
            yield from differ("1", f"the holder of {entry.step} at {ref}", noted_under.get(ref), entry.attempt)
            if f"note of {entry.run}" not in evidence.notes.get(ref, ""):
                yield Breach("7", f"{ref} does not read back as {entry.step} wrote it")
    returned = {entry.run: entry for entry in journal if entry.kind == "returned"}
    for step, result in evidence.results.items():
        source = returned.get(result["run"])
        if not source or (source.step, source.data["result"]) != (step, result):
            yield Breach("1", f"no handler of {step} returned {result}")
            continue
        yield from differ("1", f"the attempt whose result of {step} stands", source.attempt, committer.get(step))
        standing = {parent: evidence.results.get(parent, {}).get("run") for parent in source.data["inputs"]}
        yield from differ("1", f"the results that {step} built on", source.data["inputs"], standing)


def _repeats(evidence: Evidence) -> Iterator[Breach]:
    for call, replies in (("increment", evidence.totals), ("set", evidence.versions)):
        known = replies[: replies.index(None)] if None in replies else replies
        yield from differ("4", f"the replies to {call}", known, list(range(1, len(known) + 1)))
    if not evidence.stuck and None not in evidence.totals:
        yield from differ("4", "the count of calls", evidence.facts.get("calls"), len(evidence.totals))
    yield from differ("4", "task.created events", sum(event.type == "task.created" for event in evidence.events), 1)
    yield from differ("4", "distinct notes", len(set(evidence.notes.values())), len(evidence.notes))
    versions = Counter((e.data["key"], e.data["version"]) for e in evidence.events if e.type == "fact.written")
    yield from differ("4", "versions announced twice", [version for version, n in versions.items() if n > 1], [])


def _contexts(journal: list[Entry]) -> Iterator[Breach]:
    for entry in journal:
        if entry.kind == "context":
            text = entry.data["text"]
            if len(text.split()) > plans.CONTEXT_BUDGET:
                yield Breach("6", f"a context of {entry.step} is over its budget")
            if not all(part in text for part in (plans.GOAL, plans.CONSTRAINT, plans.INSTRUCTION)):
                yield Breach("6", f"a context of {entry.step} lacks the goal, constraint or instruction")


def _effects(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    acts = effects(journal)
    yield from differ("once", "steps that acted twice", [step for step, runs in acts.items() if len(runs) > 1], [])
    for step, result in evidence.results.items():
        if "receipt" in result:
            yield from differ("once", f"the receipt of {step}", [result["receipt"]], acts.get(step, [])[:1])


def _consent(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    """Once a step has succeeded with a receipt, only an answer lets it be run again or withdrawn."""
    acted = {entry.step for entry in journal if entry.kind == "returned" and "receipt" in entry.data["result"]}
    standing: set[str | None] = set()
    for event in evidence.events:
        if event.type == "step.succeeded" and event.step in acted:
            standing.add(event.step)
        elif event.type == "step.answered":
            standing.discard(event.step)
        elif event.type in ("step.started", "step.skipped", "step.failed") and event.step in standing:
            standing.remove(event.step)
            yield Breach("12", f"{event.step} had acted, and nobody was asked before {event.type}")


def _payments(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    """Work that one attempt saw kept is not paid for by a later one, unless a redo, conflict or error came between."""
    attempts: Counter[str | None] = Counter()
    dropped_after, unfinished = set(), set[str | None]()
    for event in evidence.events:
        attempts[event.step] += event.type == "step.started"
        if event.type in ("step.blocked", "step.conflicted", "step.retrying"):
            dropped_after.add((event.step, attempts[event.step]))
        if event.type == "step.blocked" and event.step in unfinished:
            # It can read a corrected value, and so drop a memo, before the correction's job reopens it.
            dropped_after.add((event.step, attempts[event.step] - 1))
        if event.type == "step.started":
            unfinished.add(event.step)
        elif event.type == "step.succeeded":
            unfinished.discard(event.step)
    kept = [entry for entry in journal if entry.kind == "kept"]
    for paid in (entry for entry in journal if entry.kind == "paid"):
        for since in (entry.attempt for entry in kept if (entry.step, entry.data) == (paid.step, paid.data)):
            between = {(paid.step, attempt) for attempt in range(since, paid.attempt)}
            if between and dropped_after.isdisjoint(between):
                yield Breach("13", f"attempt {paid.attempt} at {paid.step} paid again for {paid.data['work']}")


def _shown(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    """What a step took from a context, a page or a hit counts as read."""
    stubs = sorted(result["stub"] for result in evidence.results.values() if "stub" in result)
    yield from differ("11", "stubs", stubs, list(range(1, len(stubs) + 1)))
    yield from differ("11", "the last stub", evidence.facts.get("stub"), plans.worded("stub", len(stubs)))
    facts = evidence.plan.facts | dict(evidence.plan.corrections)
    standing = {result["run"] for result in evidence.results.values()}
    for entry in journal:
        if entry.kind == "shown" and entry.run in standing:
            yield from differ("11", f"what {entry.step} stands on", entry.data, {key: facts[key] for key in entry.data})


def _damaged(evidence: Evidence) -> Iterator[Breach]:
    if f"{evidence.plan.id!r} has failed for good" not in evidence.failure:
        yield Breach("16", f"after {evidence.plan.damage} it did not fail by name: {evidence.failure or 'no error'}")


def _undamaged(evidence: Evidence) -> Iterator[Breach]:
    for event in evidence.events:
        if event.type == "task.failed" and event.data.get("detail"):
            yield Breach("16", f"it failed for good, though it was not damaged: {event.data['detail']}")


def _ending(evidence: Evidence, expected: Expected) -> Iterator[Breach]:
    values = {step: result["value"] for step, result in evidence.results.items()}
    yield from differ("2", "results", values, expected.values)
    yield from differ("5", "the status", evidence.status, expected.status)
    yield from differ("5", "whether wait raised", evidence.raised, expected.status == "failed")
    for step in expected.failed | expected.skipped_for_failure:
        if "planned failure" not in evidence.errors.get(step, ""):
            yield Breach("5", f"{step} does not name its cause: {evidence.errors.get(step)}")
    life = [e.type for e in evidence.events if e.type in ("task.succeeded", "task.failed", "task.reopened")]
    yield from differ("5", "the last ending announced", life[-1:], [f"task.{evidence.status}"])
    twice = [pair for pair in pairwise(life) if "task.reopened" not in pair]
    yield from differ("4", "endings announced with no reopening between", twice, [])


def _writes(evidence: Evidence, expected: Expected) -> Iterator[Breach]:
    """The facts must be those of exactly the runs whose results stand."""

    def having(habit: str) -> dict[str, Any]:
        specs = expected.specs
        return {
            step: result for step, result in evidence.results.items() if step in specs and habit in specs[step].does
        }

    facts, plan = evidence.facts, evidence.plan
    base = {key: plans.worded(key, number) for key, number in (plan.facts | dict(plan.corrections)).items()}
    kept = {f"kept:{step}": result["run"] for step, result in having("promote").items()}
    assigned = {f"out:{step}": result["run"] for step, result in having("set").items()} | kept | base
    yield from differ("2", "facts", {key: facts[key] for key in facts if ":" in key or key in base}, assigned)
    yield from differ("2", "the counter", facts.get("count", 0), sum(r["value"] for r in having("count").values()))
    paid = 2 * sum(result["value"] for result in having("turns").values())
    yield from differ("13", "what memos and tools added", facts.get("paid", 0), paid)
    items = Counter(result["run"] for result in having("list").values())
    yield from differ("2", "list items", dict(Counter(facts.get("list", []))), dict(items))
    yield from differ("3", "the updated sum", facts.get("sum", 0), sum(r["value"] for r in having("update").values()))
    tickets = sorted(result["ticket"] for result in having("ticket").values())
    yield from differ("3", "tickets", tickets, list(range(1, len(tickets) + 1)))
    yield from differ("3", "the last ticket", facts.get("ticket", 0), len(tickets))
    promoted = sorted(kept.items()) if evidence.status == "succeeded" else []
    yield from differ("8", "the records of its scope", sorted(evidence.records), promoted)
