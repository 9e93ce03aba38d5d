"""Tells those who wait for a task when to look again, over one connection however many they are."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from workmem_dist.model.forks import after_fork
from workmem_dist.runtime.concurrency import stop_tasks
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.signals import listen_for_endings


class Endings:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._begin()
        after_fork(self, Endings._begin)

    def _begin(self) -> None:
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._listeners: list[asyncio.Task[None]] = []

    @contextmanager
    def of(self, handle: str) -> Iterator[asyncio.Event]:
        if not self._listeners:
            self._listeners.append(asyncio.create_task(listen_for_endings(self._namespace, self._on_signal)))
        event = asyncio.Event()
        waiters = self._waiters.setdefault(handle, set())
        waiters.add(event)
        try:
            yield event
        finally:
            waiters.remove(event)
            if not waiters:
                self._waiters.pop(handle, None)

    async def close(self) -> None:
        await stop_tasks(self._listeners)

    def _on_signal(self, handle: str | None) -> None:
        for waiters in self._waiters.values() if handle is None else [self._waiters.get(handle, set())]:
            for event in waiters:
                event.set()
