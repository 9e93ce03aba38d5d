"""Steady work to break a deployment under, which remembers what was acknowledged."""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager, suppress

from support import running

from workmem_dist import Crew, LeaseLost, Step, Unavailable, connect

PATIENCE = 60
NAMESPACE = "acme"
CHAIN = [Step("a"), Step("b", after=["a"]), Step("c", after=["b"])]


def counting_crew():
    crew = Crew()

    @crew.agent()
    async def count(claim):
        await claim.increment("steps")
        return claim.step.id

    return crew


async def run_a_task(memory, **options):
    task = await memory.create_task("Count", CHAIN, **options)
    assert (await task.wait(timeout=PATIENCE)).facts == {"steps": len(CHAIN)}
    return task


@asynccontextmanager
async def crew_at(url, **options):
    async with connect(url, namespace=NAMESPACE) as memory, running(counting_crew().work(memory, **options)):
        yield memory


class Traffic:
    """Each round has steps for the worker and one that is committed here, which nobody would redo if it were lost."""

    def __init__(self, memory):
        self.memory = memory
        self.acknowledged = []
        self._numbers = itertools.count()
        self._progress = asyncio.Queue()

    async def flows(self, rounds=20):
        """Returns once this many more rounds have been acknowledged."""
        goal = len(self.acknowledged) + rounds
        async with asyncio.timeout(PATIENCE):
            while len(self.acknowledged) < goal:
                await self._progress.get()

    async def drive(self):
        while True:
            with suppress(Unavailable, LeaseLost):  # A bare claim may be lost in a failover.
                self.acknowledged.append(await self._round(f"round-{next(self._numbers)}"))
                self._progress.put_nowait(None)
            await asyncio.sleep(0.03)  # Leaves the servers processor time to hold their elections.

    async def _round(self, name):
        task = await self.memory.create_task("Count", [*CHAIN, Step("own", role=name)], id=name)
        await task.increment("direct")
        claim = await self.memory.claim(name, wait=PATIENCE)
        await claim.increment("steps")
        await claim.complete(name)
        return task

    async def check(self):
        for task in self.acknowledged:
            assert await task.result("own") == task.id
            assert (await task.wait(timeout=PATIENCE)).facts == {"steps": len(CHAIN) + 1, "direct": 1}
            announced = Counter([event.step_id async for event in task.events() if event.type == "step.succeeded"])
            assert announced == dict.fromkeys(["a", "b", "c", "own"], 1)


@asynccontextmanager
async def traffic_on(url):
    """Flows before the block and after it. Then everything acknowledged must be there, once."""
    async with crew_at(url) as memory:
        traffic = Traffic(memory)
        async with running(*(traffic.drive() for _ in range(3))):
            await traffic.flows()
            yield traffic
            await traffic.flows()
        await traffic.check()
