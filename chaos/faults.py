"""Injects faults into the network, the processes and the servers, each from a seeded sequence of its own."""

import asyncio
import random
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from chaos.deployment import Deployment
from chaos.handlers import FROZEN, LEASE
from chaos.roster import KINDS, Roster
from chaos.traps import Trap
from rig.proxy import Fault

# A black hole stalls its caller for six seconds, so it is rare.
NETWORK = {
    ("drop", "request"): 20,
    ("drop", "reply"): 40,
    ("delay", "request"): 10,
    ("delay", "reply"): 10,
    ("strand", "request"): 15,
    ("black-hole", "request"): 1.5,
    ("black-hole", "reply"): 1.5,
}
# Most calls are reads, so most traps wait for one kind of write.
MARKERS = (b"", b"", b'"complete"', b'"complete"', b'"write":', b'"write":', b'"action"', b'"note"')
# These are rarer, and would crowd the others out if they were laid as often.
RARE_MARKERS = (
    b'"wait":',
    b'"permit":',
    b'"mail"',
    b'"job"',
    b'"open_spawn"',
    b'"ticket":',
    b'"question"',
    b"shared search",
    b'"item ',
)


class Faults:
    def __init__(self, deployment: Deployment, roster: Roster, folder: Path, injected: Counter[str]) -> None:
        self._deployment, self._roster, self._folder, self._injected = deployment, roster, folder, injected

    async def run(self, seed: str, stop: asyncio.Event) -> None:
        """Once `stop` is set, the faults under way are mended and no more begin."""

        async def repeat(inject: Callable[[random.Random], Awaitable[None]], pause: float, longest: float = 0) -> None:
            rng = random.Random(f"{seed} {inject.__name__}")
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), pause * rng.uniform(0.5, 1.5))
                    return
                await inject(rng)
                pause = max(pause, min(pause * 1.1, longest))

        async with asyncio.TaskGroup() as group:
            group.create_task(repeat(self._network, 0.18))
            group.create_task(repeat(self._process, 0.7, longest=2))
            group.create_task(repeat(self._server, 6, longest=20))  # Each stops all work, so a long run spaces them.
        self._deployment.traps.clear()

    async def _network(self, rng: random.Random) -> None:
        ((action, side),) = rng.choices(list(NETWORK), list(NETWORK.values()))
        self._deployment.traps.append(
            Trap(
                rng.choice(RARE_MARKERS if rng.random() < 0.35 else MARKERS),
                Fault(action, side, rng.uniform(0.05, 0.6)),
            )
        )
        del self._deployment.traps[:-16]

    async def _process(self, rng: random.Random) -> None:
        place, action = rng.randrange(len(KINDS)), rng.choice(["kill", "kill", "pause", "freeze"])
        self._injected[f"{action} {KINDS[place]}"] += 1
        if action == "kill":
            await self._roster.replace(place)
            return
        flag = self._folder / FROZEN
        if action == "freeze" and KINDS[place] == "worker":
            flag.touch()
        self._roster.members[place].signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE * (rng.uniform(1.5, 2.5) if action == "freeze" else rng.uniform(0.1, 0.8)))
        self._roster.members[place].signal(signal.SIGCONT)
        await asyncio.sleep(0.2)
        flag.unlink(missing_ok=True)

    async def _server(self, rng: random.Random) -> None:
        fault = await self._deployment.strike(rng)
        self._injected[fault] += 1
