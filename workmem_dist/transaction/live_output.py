"""An attempt's live output, which goes to Redis in batches while the handler runs on."""

import asyncio
from contextlib import suppress
from typing import Any

from workmem_dist.errors import InvalidValue, LeaseLost, WorkmemError
from workmem_dist.model.bulky import BULKY_CHARACTERS
from workmem_dist.model.values import encode
from workmem_dist.runtime.concurrency import wait_for
from workmem_dist.runtime.log_context import log
from workmem_dist.store.output import ITEMS_A_CALL
from workmem_dist.store.schema.requests import Credentials
from workmem_dist.store.tasks import TaskStore

BATCH_SECONDS = 0.025


class LiveOutput:
    def __init__(self, task: TaskStore, by: Credentials) -> None:
        self._task, self._by = task, by
        self._unsent: list[str] = []
        self._sender: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()

    async def add(self, data: Any) -> None:
        if len(encoded := encode(data, "output")) > BULKY_CHARACTERS:
            raise InvalidValue(
                f"one item of output is over the limit of {BULKY_CHARACTERS:,} characters: emit it in parts"
            )
        self._unsent.append(encoded)
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send())
            await asyncio.sleep(0)  # A first token goes at once, even if the handler never yields.
        if len(self._unsent) >= ITEMS_A_CALL:
            await self.flush()

    async def flush(self) -> None:
        if self._sender and not self._sender.done():
            self._hurry.set()
            await asyncio.wait([self._sender])

    async def _send(self) -> None:
        """Output is no part of the result, so a step goes on without it."""
        hurried = False
        while batch := self._unsent[:ITEMS_A_CALL]:
            del self._unsent[:ITEMS_A_CALL]
            try:
                with suppress(LeaseLost):
                    await self._task.output.add(self._by, batch)
            except WorkmemError as error:
                log.warning("%d items of live output were dropped: %s", len(batch), error)
            hurried = hurried or await wait_for(self._hurry, BATCH_SECONDS)
        self._hurry.clear()
