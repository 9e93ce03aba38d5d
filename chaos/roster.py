"""Which process holds each place among the workers and coordinators."""

import signal
from pathlib import Path

from chaos.handlers import serve
from rig.fleet import Fleet, Fork

KINDS = ("worker", "worker", "worker", "worker", "coordinator", "coordinator")


class Roster:
    def __init__(self, fleet: Fleet, url: str, folder: Path) -> None:
        self._fleet, self._url, self._folder = fleet, url, folder
        self.crashes: list[str] = []
        self.members = [self._start(kind) for kind in KINDS]

    async def replace(self, place: int) -> None:
        await self._kill(place)
        self.members[place] = self._start(KINDS[place])

    async def dismiss(self) -> None:
        for place in range(len(KINDS)):
            await self._kill(place)

    def _start(self, kind: str) -> Fork:
        return self._fleet.add(Fork(serve, kind, self._url, self._folder))

    async def _kill(self, place: int) -> None:
        if (code := await self.members[place].kill()) != -signal.SIGKILL:
            self.crashes.append(f"a {KINDS[place]} ended by itself, with code {code}")
