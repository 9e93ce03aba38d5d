"""Searches a task's results, notes and facts, holding one page of them, and one bulky value, at a time."""

import time
from collections.abc import AsyncIterator, Mapping

import anyio.lowlevel

from workmem_dist.context.search import Ranking
from workmem_dist.errors import InvalidValue
from workmem_dist.model.names import check_text
from workmem_dist.model.records import Hit
from workmem_dist.model.stored import FactRow
from workmem_dist.store.namespace import pairs
from workmem_dist.store.task_store import TaskStore, parse_note

ROWS_A_PAGE = 100
TURN_SECONDS = 0.005


async def search(task: TaskStore, query: str, staged: Mapping[str, str | None] | None = None) -> list[Hit]:
    """The best passages first. `staged` holds a claim's own changes to facts: JSON, or None for one that it unset."""
    if not (query := check_text(query, "query").strip()):
        raise InvalidValue("query is empty: give the words or the id to look for")
    ranking, turn_ends = Ranking(query), 0.0
    async for ref, encoded in _values(task, staged or {}):
        for _ in ranking.scan(ref, encoded):
            if time.monotonic() > turn_ends:
                await anyio.lowlevel.checkpoint()
                turn_ends = time.monotonic() + TURN_SECONDS
    return ranking.hits()


async def _values(task: TaskStore, staged: Mapping[str, str | None]) -> AsyncIterator[tuple[str, str]]:
    for key, encoded in staged.items():
        if encoded is not None:
            yield f"fact:{key}", encoded
    async for key, row in _rows(task, "facts"):
        if key not in staged and (fact := FactRow.parse(row)).kind != "unset":
            yield f"fact:{key}", await task.fact_json(key, fact)
    async for number, row in _rows(task, "notes"):
        note = parse_note(row)
        yield f"note:{number}", await task.unpack(note.text)
        if note.args:
            yield f"args:{number}", await task.unpack(note.args)
    async for step_id, stored in _rows(task, "results"):
        yield f"result:{step_id}", await task.unpack(stored)


async def _rows(task: TaskStore, name: str) -> AsyncIterator[tuple[str, str]]:
    cursor, seen = None, set()
    while cursor != "0":
        ((cursor, page),) = await task.read(("HSCAN", name, cursor or "0", "COUNT", ROWS_A_PAGE))
        for field, row in pairs(page).items():
            if field not in seen:  # HSCAN may give a field twice.
                seen.add(field)
                yield field, row
