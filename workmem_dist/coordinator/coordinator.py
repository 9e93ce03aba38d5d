"""The coordinator's loop. Leases, cascades and deletion are tend.lua's; this runs it, and the chores that it names."""

import asyncio
import logging

import anyio
import msgspec

from workmem_dist.client.memory import Memory
from workmem_dist.coordinator.compaction import Summarize, compact
from workmem_dist.coordinator.promotion import promote
from workmem_dist.errors import NotFound
from workmem_dist.model.stored import Presence
from workmem_dist.runtime.concurrency import CLEANUP_SECONDS, first_of, stop_tasks, wait_for
from workmem_dist.runtime.heartbeats import heartbeat, new_holder_id
from workmem_dist.runtime.log_context import working_on
from workmem_dist.store.keys import Partition, TaskKeys
from workmem_dist.store.signals import listen
from workmem_dist.store.task_store import TaskStore

POLL_SECONDS = 1.0
PRESENCE_LEASE = 3000
CHORES_AT_ONCE = 16

log = logging.getLogger("workmem_dist")


class Coordinator:
    """Any number may run at once, and any may be killed. `summarize` turns a text into a shorter one, for digests."""

    def __init__(self, memory: Memory, *, summarize: Summarize | None = None) -> None:
        self._services = memory._services.patient()
        self._summarize = summarize
        self._id = new_holder_id()
        self._stirred = {partition: asyncio.Event() for partition in self._services.namespace.keys.partitions}
        self._chores: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._room = {chore: asyncio.Semaphore(CHORES_AT_ONCE) for chore in ("promote", "compact")}

    async def run(self) -> None:
        """Coordinates until cancelled."""
        await self._services.run_until_closed(self._coordinate())

    async def _coordinate(self) -> None:
        namespace = self._services.namespace
        try:
            await first_of(*map(self._watch, self._stirred), listen(namespace, f"to:{self._id}", self._on_signal))
        finally:
            await stop_tasks(self._chores.values())
            with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
                await namespace.leave(self._id)

    def _on_signal(self, handle: str | None) -> None:
        keys = self._services.namespace.keys
        for partition in [keys.partition_of_handle(handle)] if handle else keys.partitions:
            self._stirred[partition].set()

    async def _watch(self, partition: Partition) -> None:
        namespace = self._services.namespace
        holder = heartbeat(self._id, PRESENCE_LEASE, Presence(coordinator=True))
        while True:
            due_in, cascades, duties = await namespace.run("poll", partition, [], {"holder": holder})
            for handle in dict.fromkeys(duties + cascades):
                await self._tend(TaskStore(namespace, TaskKeys(partition, handle)))
            if due_in:
                await wait_for(
                    self._stirred[partition], POLL_SECONDS if due_in < 0 else min(due_in / 1000, POLL_SECONDS)
                )

    async def _tend(self, task: TaskStore) -> None:
        reply = msgspec.json.decode(await task.run("tend", coordinator=self._id))
        chore = (reply.get("chore"), task.keys.handle)
        if chore[0] and chore not in self._chores:
            self._chores[chore] = asyncio.create_task(self._do(chore[0], task))
            self._chores[chore].add_done_callback(lambda _: self._chores.pop(chore))

    async def _do(self, chore: str, task: TaskStore) -> None:
        working_on.set((task.id, None, None))
        try:
            async with self._room[chore]:
                await (promote(task, self._services) if chore == "promote" else compact(task, self._summarize))
        except NotFound:
            pass
        except Exception:
            log.exception("could not %s task %r; trying again", chore, task.id)
