"""The claim loop: keeps a worker's slots full from every partition, and shuts down without costing a retry."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio

from workmem_dist.errors import NotFound
from workmem_dist.model.stored import Presence
from workmem_dist.runtime.concurrency import CLEANUP_SECONDS, first_of, in_background, outlast, stop_tasks, wait_for
from workmem_dist.runtime.services import Services
from workmem_dist.store.advance import MAX_BATCH, Advancer, Claimant, Grant
from workmem_dist.store.signals import listen
from workmem_dist.store.task_store import TaskStore
from workmem_dist.worker.attempt import Attempt, Handler, release_of
from workmem_dist.worker.desk import Desk

VERIFY_SECONDS = 3
LAPSE_SECONDS = 0.5
GIVE_WAY_SECONDS = 0.25


class Worker:
    def __init__(
        self, services: Services, claimant: Claimant, handlers: Mapping[str, Handler], deps: Any, slots: int
    ) -> None:
        self._services = services = services.patient()
        self._claimant = claimant
        self._handlers = handlers
        self._deps = deps
        self._slots = slots
        partitions = services.namespace.keys.partitions
        if claimant.confined_to:
            partitions = [services.namespace.keys.partition_of_handle(claimant.confined_to)]
        self._desks = {
            partition.number: Desk(Advancer(services.namespace, partition, claimant)) for partition in partitions
        }
        self._in_line: dict[Desk, None] = {}  # Desks that may have work, in the order in which they get free slots.
        self._asked: dict[Desk, int] = {}  # Slots that calls under way may fill.
        self._held: deque[Grant] = deque()  # Claimed, and waiting for a slot or to run alone.
        self._running: set[Attempt] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._alone = False
        self._giving_way = False
        self._stopping = False
        self._doubt = asyncio.Event()

    async def run(self, stop: asyncio.Event, grace: float) -> None:
        namespace, holder = self._services.namespace, self._claimant.holder
        self._services.keeper.keep(holder, self._claimant.lease, self._presence)
        loops = [
            *map(self._serve, self._desks.values()),
            self._verify(),
            listen(namespace, f"to:{holder}", self._on_signal),
        ]
        async with in_background(*loops) as tasks:
            for desk, clerk in zip(self._desks.values(), tasks, strict=False):
                desk.clerk = clerk
            try:
                await first_of(_first_failure(tasks), self._wind_down(stop, grace))
            finally:
                await outlast([shutdown := asyncio.create_task(self._shut_down())])
                shutdown.result()

    async def _shut_down(self) -> None:
        try:
            with anyio.move_on_after(2 * CLEANUP_SECONDS):
                await self._leave()
        finally:
            self._services.keeper.drop(self._claimant.holder)
            await stop_tasks(self._tasks)
            await _close_by_force(list(self._tasks))

    async def _serve(self, desk: Desk) -> None:
        loop = asyncio.get_running_loop()
        while True:
            want = self._allot(desk)
            # A partition that does not answer must not keep slots from the others.
            lapse = loop.call_later(LAPSE_SECONDS, self._give_back, desk) if len(self._desks) > 1 and want else None
            grants = await desk.exchange(want, waits=not self._stopping)
            if lapse:
                lapse.cancel()
            self._asked.pop(desk, None)
            self._held += grants
            self._start_held()
            if len(grants) == want or desk.advancer.next_up:
                self._in_line[desk] = None
            self._stir_next()
            if not self._free() and desk.advancer.due_in == 0:
                desk.advancer.due_in = None  # With no room to claim, leave due work to others.
            await wait_for(desk.stirred, desk.pause)

    def _presence(self) -> Presence:
        load, handle = len(self._running) + len(self._held), self._claimant.confined_to
        task_id = handle and handle.rpartition(":")[0]
        return Presence(tuple(self._claimant.roles), running=load, slots=self._slots, task=task_id)

    def _free(self) -> int:
        if self._stopping or self._giving_way or self._alone or self._held:
            return 0
        return max(self._slots - len(self._running) - sum(self._asked.values()), 0)

    def _allot(self, desk: Desk) -> int:
        """Free slots go to the desk that has waited longest, so that a busy partition starves no other."""
        self._in_line[desk] = None
        if self._first_in_line() is not desk or not (want := min(self._free(), MAX_BATCH)):
            self._stir_next()
            return 0
        del self._in_line[desk]
        self._asked[desk] = want
        return want

    def _give_back(self, desk: Desk) -> None:
        del self._asked[desk]
        self._start_held()
        self._stir_next()

    def _first_in_line(self) -> Desk | None:
        return next((desk for desk in self._in_line if not desk.busy), None)

    def _stir_next(self) -> None:
        if self._in_line and self._free() and (desk := self._first_in_line()):
            desk.stirred.set()

    def _start_held(self) -> None:
        while self._held:
            grant = self._held[0]
            desk = self._desks[grant.task.partition.number]
            if self._stopping:
                desk.send(release_of(grant))
            elif self._alone or len(self._running) >= self._slots or (grant.alone and (self._running or self._asked)):
                return
            else:
                self._alone = grant.alone
                attempt = Attempt(self._services, grant, desk, self._deps, self)
                attempt.task = asyncio.create_task(attempt.run(self._handlers))
                attempt.task.add_done_callback(self._tasks.discard)
                self._tasks.add(attempt.task)
                self._running.add(attempt)
            self._held.popleft()

    def occupy(self, attempt: Attempt) -> None:
        self._running.add(attempt)

    def vacate(self, attempt: Attempt) -> None:
        if attempt in self._running:
            self._running.remove(attempt)
            self._alone = False
            self._start_held()
            self._stir_next()

    def _on_signal(self, message: str | None) -> None:
        if message in (None, "check"):
            self._doubt.set()
        if message is None:
            for desk in self._desks.values():
                desk.stirred.set()
        elif message != "check":
            desk = self._desks[self._services.namespace.keys.partition_of_handle(message).number]
            desk.advancer.next_up.insert(0, message)
            desk.stirred.set()

    async def _verify(self) -> None:
        """Cancels the handlers whose steps were taken back or cancelled."""
        while True:
            await wait_for(self._doubt, VERIFY_SECONDS)
            by_task: defaultdict[str, list[Attempt]] = defaultdict(list)
            for attempt in self._running:
                by_task[attempt.grant.task.handle].append(attempt)
            # A partition that does not answer must not hold up the checks in the others.
            with suppress(TimeoutError):
                async with asyncio.timeout(VERIFY_SECONDS):
                    await asyncio.gather(*map(self._verify_task, by_task.values()))
            if self._held and self._held[0].alone:
                await self._pass_on(self._held[0])

    async def _verify_task(self, attempts: list[Attempt]) -> None:
        task, steps = TaskStore(self._services.namespace, attempts[0].grant.task), {}
        with suppress(NotFound):
            steps = await task.steps(attempt.grant.step for attempt in attempts)
        for attempt in attempts:
            step = steps.get(attempt.grant.step)
            if not step or step.status != "running" or step.token != attempt.grant.token:
                attempt.lose()

    async def _pass_on(self, grant: Grant) -> None:
        """Gives up a step that waits to run alone here, if it was taken back or another worker has nothing to do."""
        namespace, step = self._services.namespace, None
        with suppress(NotFound):
            step = (await TaskStore(namespace, grant.task).steps([grant.step]))[grant.step]
        if step and step.status == "running" and step.token == grant.token:
            others = [other for other in await namespace.roster() if other.id != self._claimant.holder]
            if not any(step.role in other.roles and other.slots and not other.running for other in others):
                return
        if grant in self._held:
            self._held.remove(grant)
            self._giving_way = True
            await self._desks[grant.task.partition.number].send(release_of(grant))
            await asyncio.sleep(GIVE_WAY_SECONDS)
            self._giving_way = False
            self._start_held()
            self._stir_next()

    async def _wind_down(self, stop: asyncio.Event, grace: float) -> None:
        await stop.wait()
        self._stopping = True
        self._start_held()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)

    async def _leave(self) -> None:
        """Hands back every step, lets the desks send what they hold, and leaves the roster."""
        self._stopping = True
        self._start_held()
        for attempt in list(self._running):
            attempt.hand_back()
        for desk in self._desks.values():
            desk.stirred.set()
        committing = [task for task in self._tasks if not task.cancelling()]
        if committing:
            await asyncio.wait(committing)
        while any(desk.busy or desk.has_reports for desk in self._desks.values()):
            for desk in self._desks.values():
                if desk.clerk.done():  # A closing event loop cancels every task at once.
                    await desk.exchange(0, waits=False)
            await asyncio.sleep(0.005)
        self._services.keeper.drop(self._claimant.holder)
        await self._services.namespace.leave(self._claimant.holder)


async def _first_failure(tasks: list[asyncio.Task[Any]]) -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


async def _close_by_force(tasks: list[asyncio.Task[None]]) -> None:
    """Ends handlers that ignore cancellation, for which `asyncio.run` would wait for ever."""
    for task in tasks:
        if not task.done() and (coroutine := task.get_coro()):
            with suppress(RuntimeError):
                coroutine.close()
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
