"""The checks of timers, messages, questions, sharing, output and limits. They import nothing of the library."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos import plans
from chaos.breaches import Breach, differ
from chaos.evidence import Evidence
from chaos.journal import Entry

TICK = 0.002  # Redis counts whole milliseconds.
REDONE = ("step.blocked", "step.sent_back")


def check_waits(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    for check in (_timers, _answers, _sharing, _output):
        yield from check(evidence, journal)
    yield from _repeated_waits(evidence)
    yield from _messages(evidence)


def check_limits(journal: list[Entry]) -> Iterator[Breach]:
    """Over the journal that all tasks share."""
    inside: list[Entry] = []
    for entry in sorted((entry for entry in journal if entry.kind == "inside"), key=lambda entry: entry.data["since"]):
        inside = [other for other in inside if other.data["until"] > entry.data["since"]] + [entry]
        if len(same := [other for other in inside if other.data["gate"] == entry.data["gate"]]) > plans.SLOTS:
            yield Breach("limit", f"{len(same)} attempts that held their steps shared {plans.SLOTS} slots: {same}")
    # Each was charged at some moment of its span, so only the spans that lie wholly in a minute count towards it.
    spans = sorted((entry.data["since"], entry.data["until"]) for entry in journal if entry.kind == "charged")
    for start, _ in spans:
        begun = spans[bisect_left(spans, (start,)) : bisect_left(spans, (start + 60,))]
        if (cost := plans.COST * sum(until < start + 60 for _, until in begun)) > plans.PER_MINUTE:
            yield Breach("limit", f"a cost of {cost} entered in the minute from {start}")


def _timers(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    began: dict[str | None, float] = {}
    for entry in journal:
        if entry.kind == "sleeping":
            began.setdefault(entry.step, entry.data["at"])
        elif entry.kind == "woke" and entry.data["at"] + TICK < began[entry.step] + entry.data["seconds"]:
            yield Breach("sleep", f"{entry.step} woke after {entry.data['at'] - began[entry.step]:.3f} s")
    began.clear()
    for event in evidence.events:
        if event.type == "step.started":
            began.setdefault(event.step, event.at)
        elif event.type == "wait.timed_out" and event.at + TICK < began[event.step] + plans.SHORT_TIMEOUT:
            yield Breach("sleep", f"a wait of {event.step} timed out early")


def _repeated_waits(evidence: Evidence) -> Iterator[Breach]:
    """A step has at most one timer and one question. Once that wait is over, only a redo brings it back."""
    waited: defaultdict[str | None, set[str]] = defaultdict(set)
    for event in evidence.events:
        if event.type in REDONE:
            waited.pop(event.step, None)
        elif event.type == "step.waiting" and (kind := event.data.get("for")) in ("timer", "answer"):
            if kind in waited[event.step]:
                yield Breach("sleep" if kind == "timer" else "ask", f"{event.step} waited for its {kind} twice")
            waited[event.step].add(kind)


def _answers(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    awaited, latest, at_start = {}, {}, {}
    for event in evidence.events:
        if event.type == "step.waiting":
            awaited[event.step] = event.data.get("for")
        elif event.type == "step.answered" and awaited.get(event.step) == "answer":
            latest[event.step] = json.loads(event.data["detail"])
        elif event.type == "wait.timed_out" and event.data["for"] == "answer":
            latest[event.step] = plans.NOBODY
        elif event.type == "step.started":
            at_start[event.step, int(event.data["attempt"])] = latest.get(event.step)
    answered = {result["run"]: result["answer"] for result in evidence.results.values() if "answer" in result}
    for entry in journal:
        if entry.kind == "returned" and entry.run in answered:
            given = at_start.get((entry.step, entry.attempt))
            yield from differ("ask", f"the answer to {entry.step}", answered[entry.run], given)


def _messages(evidence: Evidence) -> Iterator[Breach]:
    """A message whose `send` has an unknown outcome may come at any place, or never, but not twice."""
    sure = [message for message in evidence.messages if message.is_sure]
    unsure = {message.value for message in evidence.messages if not message.is_sure}
    taken: Counter[int] = Counter()
    for step, result in evidence.results.items():
        mail = [value for value in result.get("mail", []) if value not in unsure]
        sent = [message.value for message in sure if message.step == step]
        yield from differ("message", f"the mail of {step}", mail, sent[: len(mail)])
        taken.update(result.get("mail", []))
        if "job" in result:
            taken[result["job"]] += 1
            if result["job"] not in {message.value for message in evidence.messages if not message.step}:
                yield Breach("message", f"{step} received {result['job']}, which was not sent to all")
        yield from differ("message", f"what {step} heard", result.get("silence", plans.NOBODY), plans.NOBODY)
    yield from differ("message", "messages received twice", [value for value, n in taken.items() if n > 1], [])
    landed = sum(event.type == "message.sent" for event in evidence.events)
    if not len(sure) <= landed <= len(evidence.messages):
        yield Breach("message", f"{landed} messages landed, of {len(sure)} sure and {len(unsure)} unsure ones")


def _sharing(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    searches = {entry.run for entry in journal if entry.kind == "searched"}
    finds = [entry for entry in journal if entry.kind == "found"]
    redone = {event.step for event in evidence.events if event.type in REDONE}
    authors = [entry.step for entry in finds if entry.data["by"] == entry.run and entry.step not in redone]
    if len(authors) > 1:
        yield Breach("shared", f"{authors} each paid for the shared memo and kept it, though none was redone")
    yield from differ("shared", "results of no search", [e.data for e in finds if e.data["by"] not in searches], [])
    for step, result in evidence.results.items():
        if result.get("heard") is False:
            yield Breach("shared", f"the context of {step} lacks the note that its parent shared")


def _output(evidence: Evidence, journal: list[Entry]) -> Iterator[Breach]:
    holder, ended = dict[str | None, int](), dict[tuple[str | None, int], float]()
    for event in evidence.events:
        if event.type == "step.started":
            holder[event.step] = int(event.data["attempt"])
        elif event.type.startswith("step.") and event.type != "step.context" and event.step in holder:
            ended[event.step, holder.pop(event.step)] = event.at
    numbers: defaultdict[str, list[int]] = defaultdict(list)
    for item in evidence.output:
        step, attempt, run, text = item.data
        numbers[run].append(int(text.removeprefix("item ")))
        yield from differ("output", f"the marks on an item of {run}", (item.step, item.attempt), (step, attempt))
        if item.at > ended.get((step, attempt), item.at) + TICK:
            yield Breach("output", f"attempt {attempt} at {step} added output after it had ended")
    for run, found in numbers.items():
        yield from differ("output", f"the order of the items of {run}", found, list(range(len(found))))
    for step, result in evidence.results.items():
        if "emitted" in result:
            yield from differ("output", f"the items of {step}", len(numbers[result["run"]]), result["emitted"])
