"""A namespace's tasks, workers and latest events, kept up to date from the monitor stream."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from workmem_dist.client.memory import Memory, services_of
from workmem_dist.diagnostics import snapshots
from workmem_dist.diagnostics.reasons import task_reasons, with_ended_backoffs
from workmem_dist.errors import NotFound, TaskFailed, Unavailable
from workmem_dist.model.bulky import brief
from workmem_dist.model.records import Event, Member, TaskSummary
from workmem_dist.model.shape import one_line
from workmem_dist.runtime.concurrency import first_of, wait_for
from workmem_dist.store.events import ERASED, GAP, latest_events, monitor_events
from workmem_dist.store.namespace import pages
from workmem_dist.store.schema.keys import TaskKeys
from workmem_dist.store.schema.rows import Presence, TaskRow
from workmem_dist.store.tasks import TaskStore

RECENT_EVENTS = 30
LONGEST_GOAL = 300
SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 2.0


class _Tracked(NamedTuple):
    goal: str
    state: TaskRow
    running: Counter[str]


class Overview(Struct):
    """`tasks` has the live ones first and then the newest; `reasons` says why some of those cannot move."""

    tasks: list[TaskSummary]
    task_counts: dict[str, int]
    reasons: dict[str, list[str]]
    workers: list[Member]
    events: list[Event]
    trouble: str | None


class Board:
    """After the first look, it reads only the tasks that events name. `on_event` hears of each event from then on."""

    def __init__(self, memory: Memory, on_event: Callable[[Event], None] = lambda _: None) -> None:
        self.tracked: dict[str, _Tracked] = {}
        self.roster: list[Presence] = []
        self.trouble: str | None = None
        self._namespace = services_of(memory).namespace
        self._on_event = on_event
        self._recent: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self._cursor = ""
        self._stale: set[str] = set()
        self._all_stale = True
        self._stirred = asyncio.Event()
        self._refreshed = asyncio.Event()

    async def load(self) -> None:
        events, self._cursor = await latest_events(self._namespace, RECENT_EVENTS)
        self._recent.extend(events)
        await self._refresh()

    async def keep_up(self) -> None:
        """Runs until cancelled. An outage shows as `trouble`."""
        await first_of(self._follow(), self._refresh_in_turn())

    async def refreshed(self) -> None:
        await self._refreshed.wait()

    def overview(self, most: int, wanted: Callable[[str, str, str], bool] = lambda *_: True) -> Overview:
        """`wanted` takes a task's id, goal and status."""
        chosen = [(name, task) for name, task in self.tracked.items() if wanted(name, task.goal, task.state.status)]
        chosen.sort(key=lambda item: (bool(item[1].state.ended_at), -item[1].state.created_at))
        reasons = {task_id: task_reasons(task_id, task.state, self.roster) for task_id, task in chosen[:most]}
        return Overview(
            [snapshots.summary_of(task_id, task.goal, task.state) for task_id, task in chosen[:most]],
            dict(Counter(task.state.status for task in self.tracked.values())),
            {task_id: found for task_id, found in reasons.items() if found},
            snapshots.members(self.roster),
            list(self._recent),
            self.trouble,
        )

    async def _follow(self) -> None:
        async for event in monitor_events(self._namespace.patient(), self._cursor, follow=True):
            if event.type == ERASED:
                self._recent.clear()
            self._recent.append(event)
            self._on_event(event)
            if event.type in (GAP, ERASED):
                self._all_stale = True
            else:
                self._stale.add(event.task_id)
            self._stirred.set()

    async def _refresh_in_turn(self) -> None:
        while True:
            await wait_for(self._stirred, LONGEST_PAUSE)
            began = time.monotonic()
            try:
                await self._refresh()
                self.trouble = None
            except Unavailable as error:
                self.trouble, self._all_stale = str(error), True
            took = time.monotonic() - began
            self._refreshed.set()
            self._refreshed = asyncio.Event()
            await asyncio.sleep(min(max(SHORTEST_PAUSE, 3 * took), LONGEST_PAUSE))  # Watching must not crowd out work.

    async def _refresh(self) -> None:
        stale, self._stale = self._stale, set()
        # No event marks the end of a backoff.
        stale.update(task_id for task_id, task in self.tracked.items() if task.state.holds_steps_back)
        if self._all_stale:
            self._all_stale = False
            stale.update(self.tracked, (keys.id for keys in await self._namespace.all_tasks()))
        for page in pages(list(stale), 16):
            await asyncio.gather(*map(self._read, page))
        self.roster = await self._namespace.roster()

    async def _read(self, task_id: str) -> None:
        try:
            self.tracked[task_id] = await self._look_at(await self._namespace.find(task_id))
        except (NotFound, TaskFailed):
            self.tracked.pop(task_id, None)

    async def _look_at(self, keys: TaskKeys) -> _Tracked:
        task = TaskStore(self._namespace, keys)
        (state, goal), running = await task.header(), Counter[str]()
        async with task.isolating():
            if "running" in state.counts:
                running.update(step.role for step in (await task.steps.get(await task.steps.leased())).values())
            return _Tracked(one_line(brief(goal), LONGEST_GOAL), await with_ended_backoffs(task, state), running)
