"""Checks each task a while after it has ended, counts what it did, and then drops its files."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from chaos import journal
from chaos.breaches import Breach
from chaos.checker import check
from chaos.evidence import Evidence
from chaos.wait_checks import check_limits

SETTLE_SECONDS = 30  # for an attempt that was frozen or cut off to write its last to the journal
COUNTED = {
    "step.started": "attempts",
    "step.lost": "leases lost",
    "step.conflicted": "conflicts",
    "children.started": "spawns",
    "message.received": "messages received",
    "wait.timed_out": "waits timed out",
    "found": "shared memos used",
    "inside": "slots held",
    "charged": "rate permits",
}


@dataclass
class Tally:
    work: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    breaches: list[tuple[str, Breach]] = field(default_factory=list)


class Audit:
    def __init__(self, folder: Path, tally: Tally) -> None:
        self._folder, self._tally = folder, tally
        self._unchecked: deque[tuple[float, bytes]] = deque()  # Encoded, to spare the garbage collector.

    def add(self, evidence: Evidence) -> None:
        self._tally.work.update(tasks=1, steps=len(evidence.results))
        if evidence.stuck:
            self._tally.breaches.append((evidence.plan.id, Breach("stuck", evidence.stuck)))
        self._unchecked.append((time.monotonic() + SETTLE_SECONDS, msgspec.json.encode(evidence)))
        for _ in range(2):  # A few at a time, as the proxies wait meanwhile.
            if self._unchecked[0][0] < time.monotonic():
                self._check_next()

    def finish(self) -> None:
        """For when the last worker has gone."""
        while self._unchecked:
            self._check_next()
        entries = journal.read(self._folder, journal.LIMITS)
        self._tally.work.update(COUNTED[entry.kind] for entry in entries)
        self._tally.breaches += [("all", breach) for breach in check_limits(entries)]
        kept = {task_id for task_id, _ in self._tally.breaches}
        for task_id in {path.stem for path in self._folder.glob("t*.journal")} - kept:
            if journal.effects(journal.read(self._folder, task_id)):
                self._tally.breaches.append((task_id, Breach("once", "a step acted long after its task had ended")))

    def _check_next(self) -> None:
        _, encoded = self._unchecked.popleft()
        evidence = msgspec.json.decode(encoded, type=Evidence)
        task_id, work = evidence.plan.id, self._tally.work
        entries = journal.read(self._folder, task_id)
        kinds = [event.type for event in evidence.events] + [entry.kind for entry in entries]
        work.update(COUNTED[kind] for kind in kinds if kind in COUNTED)
        work.update(f"parked for {event.data['for']}" for event in evidence.events if event.type == "step.waiting")
        work["items of output"] += len(evidence.output)
        if found := [(task_id, breach) for breach in check(evidence, entries)]:
            self._tally.breaches += [breach for breach in found if breach not in self._tally.breaches]
            (self._folder / f"{task_id}.evidence").write_bytes(encoded)
        else:
            journal.remove(self._folder, task_id)
