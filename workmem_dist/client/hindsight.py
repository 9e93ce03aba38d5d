"""The facts as a redone step sees them: without its own earlier writes, or those of steps that came after it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from workmem_dist.model.stored import Entry, FactRow, Write
from workmem_dist.store.task_store import TaskStore, join_lists
from workmem_dist.transaction.staged_fact import add_numbers

# The task's clock counts in hundreds. A correction takes the slot after a write, and a redo's write the middle one.
TICK, MIDWAY = 100, 50


class _Slots(NamedTuple):
    blind: int
    derived: int


class Hindsight:
    def __init__(self, task: TaskStore, step_id: str, serial: int) -> None:
        self._task = task
        self._step_id = step_id
        self._serial = serial
        self._own: dict[str, int] = {}
        self._slots: dict[str, _Slots] = {}

    async def load(self) -> None:
        (trace,) = await self._task.read(("HGET", "ledger", f"trace\t{self._step_id}"))
        self._own = msgspec.json.decode(trace or "{}").get("writes") or {}

    async def view(self, key: str, fact: FactRow) -> FactRow:
        if fact.last < self._serial and key not in self._own:
            return fact
        entries = await self._task.history(key)
        own = next((entry for entry in entries if entry.author == self._step_id), None)
        # A step's serial rises when a dependency first succeeds after it; its entry follows only if it must.
        stays = own and not any(own.slot < entry.slot < self._serial for entry in entries)
        slot = own.slot if own and stays else self._serial
        horizon = max(slot, self._serial)
        if not (own and own.assigns and stays):
            # What an operator wrote since is news to this step, not a consequence of it.
            horizon = max([horizon, *(entry.slot // TICK * TICK + TICK for entry in entries if not entry.author)])
        visible = [entry for entry in entries if entry.slot < horizon and entry is not own]
        last = visible[-1].slot if visible else 0
        self._slots[key] = _Slots(slot, slot if last < slot else max(last + 1, last // TICK * TICK + MIDWAY))
        return await folded(self._task, visible, fact.version)

    async def place(self, write: Write) -> None:
        """Puts a write in the step's place in history. If what it rests on is revised, its read is found void."""
        key = write.key
        if key not in self._slots and write.op in ("set", "unset") and self._own.get(key, self._serial) < self._serial:
            await self.view(key, await self._task.fact(key))
        slots = self._slots.get(key) or _Slots(*[self._own.get(key, self._serial)] * 2)
        write.slot = slots.blind if write.expect is None else slots.derived
        write.expect = None


async def folded(task: TaskStore, entries: Sequence[Entry], version: int) -> FactRow:
    """The fact that these writes, in this order, add up to."""
    start = max((place for place, entry in enumerate(entries) if entry.assigns), default=0)
    kind, parts = "unset", []
    for entry in entries[start:]:
        if entry.kind != "unset" and kind in ("unset", entry.kind):
            kind = entry.kind
            parts.append(await task.unpack(entry.stored))
    if kind == "number" and len(parts) > 1:
        for amount in parts[1:]:
            parts[0] = add_numbers(parts[0], amount)
    stored = join_lists(parts) if kind == "list" else parts[0] if parts else ""
    last = entries[-1].slot if entries else 0
    counts = bool(entries) and not entries[-1].assigns
    return FactRow(version, base=last, last=last, kind=kind, size=len(stored), stored=stored, folded_from_parts=counts)
