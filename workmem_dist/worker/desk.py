"""A worker's dealings with one partition: one call at a time, which carries every report that is waiting."""

import asyncio
from collections.abc import Awaitable, Callable

from workmem_dist.store.advance import MAX_BATCH, REFUSALS, Advancer, Grant, Report

RECHECK_SECONDS = 2.0
# Keeps a batch of large commits from holding Redis for long.
WRITES_A_CALL = 256


class Desk:
    """`clerk` is the task that makes its calls."""

    clerk: asyncio.Task[None]

    def __init__(self, advancer: Advancer) -> None:
        self.advancer = advancer
        self.stirred = asyncio.Event()
        self.busy = False
        self._outbox: list[tuple[Report, asyncio.Future[str], Callable[[], None] | None]] = []

    @property
    def has_reports(self) -> bool:
        return bool(self._outbox)

    @property
    def pause(self) -> float:
        due_in = self.advancer.due_in
        return RECHECK_SECONDS if due_in is None else min(due_in, RECHECK_SECONDS)

    def send(self, report: Report, if_refused: Callable[[], None] | None = None) -> Awaitable[str]:
        """`if_refused` is called, before the next claim, if the attempt still holds its step afterwards."""
        outcome: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._outbox.append((report, outcome, if_refused))
        self.stirred.set()
        return outcome

    async def exchange(self, want: int, *, waits: bool) -> list[Grant]:
        size = writes = 0
        while size < min(len(self._outbox), MAX_BATCH) and writes < WRITES_A_CALL:
            writes += len(self._outbox[size][0].writes)
            size += 1
        batch, self._outbox = self._outbox[:size], self._outbox[size:]
        self.busy = True
        try:
            outcomes, grants = await self.advancer.advance([report for report, _, _ in batch], want, waits=waits)
        finally:
            self.busy = False
        for (_, future, if_refused), outcome in zip(batch, outcomes, strict=True):
            if if_refused and outcome.startswith(REFUSALS):
                if_refused()
            if not future.done():
                future.set_result(outcome)
        if self._outbox:
            self.stirred.set()
        return grants
