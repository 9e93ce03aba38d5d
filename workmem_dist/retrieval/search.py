"""Searches a task's results, notes and facts, holding one page of them, and one bulky value, at a time."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar

import anyio.lowlevel

from workmem_dist.context.search import Ranking
from workmem_dist.errors import InvalidValue
from workmem_dist.model.names import check_text
from workmem_dist.model.records import Hit
from workmem_dist.store.tasks import TaskStore

K = TypeVar("K")
V = TypeVar("V")
SLICE_SECONDS = 0.005


async def search(task: TaskStore, query: str, staged: Mapping[str, str | None] | None = None) -> list[Hit]:
    """The best passages first. `staged` holds a claim's own changes to facts: JSON, or None for one that it unset."""
    if not (query := check_text(query, "query").strip()):
        raise InvalidValue("query is empty: give the words or the id to look for")
    ranking, slice_ends = Ranking(query), 0.0
    async for ref, encoded in _values(task, staged or {}):
        for _ in ranking.scan(ref, encoded):
            if time.monotonic() > slice_ends:
                await anyio.lowlevel.checkpoint()
                slice_ends = time.monotonic() + SLICE_SECONDS
    return ranking.hits()


async def _values(task: TaskStore, staged: Mapping[str, str | None]) -> AsyncIterator[tuple[str, str]]:
    for key, encoded in staged.items():
        if encoded is not None:
            yield f"fact:{key}", encoded
    async for key, fact in _each_once(task.facts.pages()):
        if key not in staged and (json := await task.facts.json(key, fact)):
            yield f"fact:{key}", json
    async for number, note in _each_once(task.notes.pages()):
        yield f"note:{number}", await task.values.unpack(note.text)
        if note.args:
            yield f"args:{number}", await task.values.unpack(note.args)
    async for step_id, stored in _each_once(task.steps.result_pages()):
        yield f"result:{step_id}", await task.values.unpack(stored)


async def _each_once(pages: AsyncIterator[dict[K, V]]) -> AsyncIterator[tuple[K, V]]:
    seen: set[K] = set()
    async for page in pages:
        for name in [name for name in page if name not in seen]:
            seen.add(name)
            yield name, page[name]
