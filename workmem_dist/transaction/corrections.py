"""Finds where in a fact's history a correction goes, and which steps it reaches."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from workmem_dist.model.records import Correction
from workmem_dist.model.stored import Entry, Write
from workmem_dist.store.task_store import TaskStore, links_under, pages
from workmem_dist.transaction.plan_edits import settled_state

RESULT = "\x01"  # As in lua/lib/traces.lua.
NEVER = 10**12
LINKS_A_STEP = 20


class _Wrong(NamedTuple):
    """The wrong value stood from slot `since`, up to `until`. Its correction takes `slot`."""

    since: int
    slot: int
    until: int


async def correct(task: TaskStore, key: str, encoded: str, dry_run: bool) -> tuple[Correction, dict[str, Any]]:
    """What the correction reaches, and the reply to its write."""
    await settled_state(task)
    wrong = await _locate(task, key, encoded)
    if wrong is None:
        return Correction([], []), {}
    relied = await _readers(task, key, wrong.since, wrong.until)
    correction = Correction(
        await _in_plan_order(task, relied), await _in_plan_order(task, await _followers(task, relied))
    )
    if dry_run:
        return correction, {}
    chunks: dict[str, str] = {}
    write = Write.of(key, "correct", encoded, chunks)
    await task.upload(chunks)
    return correction, await task.write("steer", action="correct", write=write, slot=wrong.slot, since=wrong.since)


async def _locate(task: TaskStore, key: str, encoded: str) -> _Wrong | None:
    """None if the value is already right.

    Where steps have updated the fact since it was last set, it is that setting which was wrong, and they are redone.
    """
    fact = await task.fact(key)
    entries = await task.history(key, 0, fact.last)
    origin = max((n for n, entry in enumerate(entries) if entry.assigns and entry.op != "update"), default=None)
    updates = [entry.slot for entry in entries[origin:] if entry.op == "update"] if origin is not None else []
    value: str | None
    if origin is not None and updates:
        entries, value = entries[: origin + 1], await task.unpack(entries[origin].stored)
    else:
        value = None if fact.kind == "unset" else await task.fact_json(key, fact)
    if value == encoded:
        return None
    slot = entries[-1].slot + (entries[-1].op != "correct") if entries else 1
    return _Wrong(_stood_since(entries), slot, updates[0] if updates else NEVER)


def _stood_since(entries: list[Entry]) -> int:
    """The slot of the last assignment, or of an earlier one if that only set the same value again."""
    place = max((n for n, entry in enumerate(entries) if entry.assigns), default=None)
    if place is None:
        return 0
    while place and entries[place - 1].assigns and entries[place - 1].stored == entries[place].stored:
        place -= 1
    return entries[place].slot


async def _readers(task: TaskStore, key: str, since: int, until: int) -> set[str]:
    reads = (link.split("\t") for link in await task.links("read", key))
    return {step_id for slot, _, step_id in reads if since <= int(slot) < until}


async def _followers(task: TaskStore, relied: set[str]) -> set[str]:
    """Every step that has run on what these steps gave or wrote, directly or not."""
    reached, level = set(relied), sorted(relied)
    first_slots: dict[str, int] = {}
    while level:
        found: set[str] = set()
        for page in pages(level, 50):
            prefixes = [p for name in page for p in (("clear", name), ("hit", name), ("read", RESULT + name))]
            traces, *firsts = await task.read(
                ("HMGET", "ledger", *(f"trace\t{name}" for name in page)),
                *(links_under(*prefix, limit=LINKS_A_STEP) for prefix in prefixes),
            )
            for prefix, links in zip(prefixes, firsts, strict=True):
                every = links if len(links) < LINKS_A_STEP else await task.links(*prefix)
                found.update(link.rpartition("\t")[2] for link in every)
            for trace in filter(None, traces):
                for key, slot in (msgspec.json.decode(trace).get("writes") or {}).items():
                    if slot < first_slots.get(key, NEVER):
                        first_slots[key] = slot
                        found |= await _readers(task, key, slot, NEVER)
        level = sorted(found - reached)
        reached |= found
    return reached - relied


async def _in_plan_order(task: TaskStore, ids: Iterable[str]) -> list[str]:
    steps = await task.steps(ids)
    return sorted(steps, key=lambda step_id: steps[step_id].place)
