"""Tells those who wait for something when to look again, over one connection however many they are."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from workmem_dist.model.forks import after_fork
from workmem_dist.runtime.concurrency import stop_tasks
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.schema.keys import Channel
from workmem_dist.store.signals import listen


class Signals:
    def __init__(self, namespace: Namespace, channel: Channel) -> None:
        self._namespace, self._channel = namespace, channel
        self._begin()
        after_fork(self, Signals._begin)

    def _begin(self) -> None:
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._listeners: list[asyncio.Task[None]] = []

    @contextmanager
    def of(self, topic: str) -> Iterator[asyncio.Event]:
        if not self._listeners:
            self._listeners.append(asyncio.create_task(listen(self._namespace, self._channel, self._on_signal)))
        event = asyncio.Event()
        waiters = self._waiters.setdefault(topic, set())
        waiters.add(event)
        try:
            yield event
        finally:
            waiters.remove(event)
            if not waiters:
                self._waiters.pop(topic, None)

    async def close(self) -> None:
        await stop_tasks(self._listeners)

    def _on_signal(self, topic: str | None) -> None:
        for waiters in self._waiters.values() if topic is None else [self._waiters.get(topic, set())]:
            for event in waiters:
                event.set()
