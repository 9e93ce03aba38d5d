"""Searches a task's results, notes and facts, holding one page of them, and one bulky value, at a time."""

import time
from collections.abc import AsyncIterator

import anyio.lowlevel

from workmem_dist.context.search import Ranking
from workmem_dist.errors import InvalidValue
from workmem_dist.model.names import check_text
from workmem_dist.model.records import Hit
from workmem_dist.retrieval.viewer import Viewer
from workmem_dist.store.schema.rows import FactRow

SLICE_SECONDS = 0.005


async def search(viewer: Viewer, query: str) -> list[Hit]:
    """The best passages first."""
    if not (query := check_text(query, "query").strip()):
        raise InvalidValue("query is empty: give the words or the id to look for")
    viewer.show_search(await viewer.task.state())
    ranking, slice_ends = Ranking(query), 0.0
    async for ref, encoded in _values(viewer):
        for _ in ranking.scan(ref, encoded):
            if time.monotonic() > slice_ends:
                await anyio.lowlevel.checkpoint()
                slice_ends = time.monotonic() + SLICE_SECONDS
    hits = ranking.hits()
    viewer.show_that_no_fact_is_left()
    viewer.show(hit.ref for hit in hits)
    return hits


async def _values(viewer: Viewer) -> AsyncIterator[tuple[str, str]]:
    task = viewer.task
    async for facts in _fact_pages(viewer):
        for key in await viewer.facts(facts):
            if json := await viewer.fact_json(key):
                yield f"fact:{key}", json
    async for notes in task.notes.pages():
        for number, note in (await viewer.notes(notes)).items():
            yield f"note:{number}", await task.values.unpack(note.text)
            if note.args:
                yield f"args:{number}", await task.values.unpack(note.args)
    async for steps in task.steps.pages():
        for step_id, outcome in (await viewer.outcomes(steps)).items():
            if outcome.result:
                yield f"result:{step_id}", await task.values.unpack(outcome.result)


async def _fact_pages(viewer: Viewer) -> AsyncIterator[dict[str, FactRow]]:
    only_staged = dict.fromkeys(viewer.staged, FactRow())
    async for page in viewer.task.facts.pages():
        only_staged = {key: row for key, row in only_staged.items() if key not in page}
        yield page
    yield only_staged
