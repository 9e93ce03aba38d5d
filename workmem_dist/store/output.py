"""A task's live output, in a capped stream of its own."""

from collections.abc import AsyncIterator, Sequence

from workmem_dist.model.records import Output
from workmem_dist.model.values import decode
from workmem_dist.store.events import stream_pages
from workmem_dist.store.namespace import pairs
from workmem_dist.store.schema.keys import Key
from workmem_dist.store.schema.requests import Credentials
from workmem_dist.store.task_io import TaskIO

ITEMS_A_CALL = 128  # Each may have 16 KB.


class TaskOutput:
    def __init__(self, io: TaskIO) -> None:
        self._io = io

    async def add(self, by: Credentials, items: Sequence[str]) -> None:
        await self._io.write("add_output", *items, by=by, droppable=True)

    async def read(self, after: str | None, follow: bool) -> AsyncIterator[Output]:
        async for entries, has_ended in stream_pages(self._io, Key.output, after, ITEMS_A_CALL):
            for at, fields in ((at, pairs(flat)) for at, flat in entries):
                if "data" in fields:
                    yield Output(at, fields["step"], int(fields["attempt"]), decode(fields["data"]))
            if len(entries) < ITEMS_A_CALL and (has_ended or not follow):
                return
