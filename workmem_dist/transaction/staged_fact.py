"""A claim's changes to facts, which stay in its process until it commits."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from typing import Any, NamedTuple

from workmem_dist.errors import InvalidValue
from workmem_dist.model.bulky import Chunks
from workmem_dist.model.values import decode, encode, join_lists
from workmem_dist.store.schema.requests import Write
from workmem_dist.store.schema.rows import FactRow
from workmem_dist.transaction.tape import Action

# Takes a fact's JSON, or None if it is not set, to what it becomes.
Change = Callable[[str | None], str | None]


def updating(key: str, fn: Callable[[Any], Any], default: Any) -> Change:
    if not callable(fn) or inspect.iscoroutinefunction(fn):
        raise InvalidValue("update needs a plain function from the old value to the new one")
    # Through JSON, so that a function that alters its argument starts from the same default each time.
    fallback = encode(default, "default")
    return lambda old: encode(fn(decode(fallback if old is None else old)), f"fact {key!r}")


def add_numbers(a: str, b: str) -> str:
    """The exact sum, as Redis will work it out."""
    total = format(Context(prec=MAX_PREC).add(Decimal(a), Decimal(b)), "f")
    return f"{total}.0" if "e" in a + b and "." not in total else total


class Sighting(NamedTuple):
    """The version and slot of each of a fact's rows that its commit may rest on."""

    seen: tuple[int, int | None]
    got: tuple[int, int | None] | None
    guard: tuple[int, int | None] | None


def _earlier(row: FactRow | None, other: tuple[int, int | None] | None) -> FactRow | None:
    return row if not other or (row and row.version <= other[0]) else FactRow(version=other[0], slot=other[1])


@dataclass
class StagedFact:
    """The changes to one fact. They need its stored value only once an `update` is among them."""

    key: str
    seen: FactRow | None = None  # The first version that the handler was given.
    got: FactRow | None = None  # The first that it asked for with `get`.
    guard: FactRow | None = None  # If the fact is no longer at this version at the commit, the step runs again.
    assigned: bool = False
    promote: bool | None = None
    changes: list[Change] = field(default_factory=list)
    updated: bool = False
    op: str | None = None
    amounts: list[str] = field(default_factory=list)
    # The stored version that `value` was worked out from. None until one is read, or if the fact is assigned.
    base: FactRow | None = None
    value: str | None = None

    def assign(self, encoded: str | None, promote: bool) -> None:
        self.guard = self.seen
        self.assigned, self.promote, self.value, self.base = True, promote, encoded, None

    def show(self, row: FactRow, asked: bool) -> None:
        self.seen, self.got = self.seen or row, self.got or (row if asked else None)
        if self.changes:  # What it was given holds only if the changes land on this version.
            self.guard = self.guard or row

    def sighting(self) -> Sighting | None:
        got, guard = ((row.version, row.slot) if row else None for row in (self.got, self.guard))
        return Sighting((self.seen.version, self.seen.slot), got, guard) if self.seen else None

    def restore(self, sighting: Sighting) -> None:
        """An earlier attempt saw this, and its work is now part of this one."""
        self.seen, self.got = _earlier(self.seen, sighting.seen), _earlier(self.got, sighting.got)
        self.guard = _earlier(self.guard, sighting.guard)

    def rebase(self, row: FactRow, stored: str | None) -> None:
        if not self.assigned:
            for change in self.changes:
                stored = change(stored)
            self.base, self.value = row, stored

    def update(self, change: Change) -> None:
        self._apply(change)
        self.updated, self.guard = True, self.guard or self.got

    def add(self, op: str, amount: str) -> None:
        """An increment by a number, or an append of a list's items."""
        if self.op not in (None, op) and not (self.assigned or self.updated):
            raise InvalidValue(f"cannot both increment fact {self.key!r} and append to it")
        self._apply(lambda old: self._added(op, old, amount))
        self.op = op
        self.amounts.append(amount)

    def repeat(self, action: Action) -> None:
        """An update's function is not at hand, so its result holds only for the version that is now read."""
        if action.kind == "set":
            self.assign(action.value, action.flag)
        elif action.kind == "update":
            self.update(lambda _: action.value)
            self.guard = self.guard or self.base
        else:
            self.add(action.kind, action.value or "")

    def write(self, chunks: Chunks) -> Write | None:
        if self.assigned or self.updated:
            op = "unset" if self.value is None else "set" if self.assigned else "update"
            write = Write.of(self.key, op, self.value or "null", chunks, self.promote)
        elif self.op:
            total = join_lists(self.amounts) if self.op == "append" else reduce(add_numbers, self.amounts, "0")
            write = Write.of(self.key, self.op, total, chunks)
        else:
            return None
        if rests_on := self.guard or (self.base if self.updated else None):
            write.expect, write.slot, write.rerun = rests_on.version, rests_on.slot, self.guard is not None
        return write

    def _apply(self, change: Change) -> None:
        if self.assigned or self.base:
            self.value = change(self.value)
        self.changes.append(change)

    def _added(self, op: str, old: str | None, amount: str) -> str:
        if old is None:
            return amount
        if old[0] not in ("[" if op == "append" else "-0123456789"):
            raise InvalidValue(f"cannot {op} fact {self.key!r}: it is not a {'list' if op == 'append' else 'number'}")
        return join_lists([old, amount]) if op == "append" else add_numbers(old, amount)
