"""Trees of children, sleeping steps and limits, across processes. Each run checks its own results."""

import asyncio
import random
import sys
import tempfile
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from benchmarks.scale import waiting_crew
from benchmarks.scale.rig import PATIENCE, SLOTS, Figures
from benchmarks.scale.waiting_crew import logged
from rig.fleet import Fleet
from rig.servers import Node, wait_until
from rig.topologies import Cluster
from workmem_dist import Memory, Step, Task, connect

WIDTHS = [5, 5, 5, 7]
SLEEPERS, SPREAD_SECONDS, COUNTED_SECONDS = 10_000, 10, 4
LIMIT_SLOTS, PER_MINUTE, WINDOWS, CALL_SECONDS = 8, 600, 2, 0.4
LEASE = 3


class Site(NamedTuple):
    nodes: list[Node]
    memory: Memory
    fleet: Fleet
    log: Path

    async def has_logged(self, word: str, count: int) -> None:
        async with asyncio.timeout(PATIENCE):
            while len({words[0] for words in logged(self.log, word)}) < count:
                await asyncio.sleep(0.1 + count / SLEEPERS)  # Reading a long log takes CPU from the workers.

    async def scripts_a_second(self) -> float:
        for node in self.nodes:
            await node.ask("CONFIG", "RESETSTAT")
        await asyncio.sleep(COUNTED_SECONDS)
        lines = [line for node in self.nodes for line in (await node.ask("INFO", "commandstats")).split()]
        calls = [line.split(",")[0].split("=")[1] for line in lines if line.startswith("cmdstat_eval")]
        return sum(map(int, calls)) / COUNTED_SECONDS

    def restart_servers(self) -> None:
        for node in self.nodes:
            node.kill()
        for node in self.nodes:
            node.start()
        if len(self.nodes) > 1:
            wait_until(lambda: all("state:ok" in node.call("CLUSTER", "INFO") for node in self.nodes), "the cluster")


@asynccontextmanager
async def _site(topology: str) -> AsyncIterator[Site]:
    with ExitStack() as stack:
        folder, aof = Path(stack.enter_context(tempfile.TemporaryDirectory())), ("--appendonly", "yes")
        servers = Cluster(folder, *aof, down_after=15) if topology == "cluster" else Node(folder, *aof)
        await asyncio.to_thread(servers.__enter__)
        stack.push(servers)
        async with (
            connect(servers.url) as memory,
            aclosing(Fleet(servers.url, memory.namespace, f"{waiting_crew.__name__}:crew")) as fleet,
        ):
            yield Site(servers.nodes if isinstance(servers, Cluster) else [servers], memory, fleet, folder / "log")


async def _tree(topology: str, kills: bool) -> Figures:
    size = 1 + sum(accumulate(WIDTHS, lambda above, width: above * width))
    async with _site(topology) as site:
        options, chance = ("--concurrency", 1, "--lease", 1), random.Random(0)
        worker, began, killed = await site.fleet.start(*options), time.monotonic(), 0
        task = await site.memory.create_task("Grow", [Step("root", role="branch", input=WIDTHS)])
        moments = set(chance.sample(range(1, size), 10 * kills))  # By steps started, so any machine gets them all.
        seen = Counter[str]()
        async with asyncio.timeout(PATIENCE):
            async for event in task.events():
                seen[event.type] += 1
                if event.type == "step.started" and seen[event.type] in moments:
                    await worker.kill()
                    worker, killed = await site.fleet.start(*options), killed + 1
        outcome = await task.wait(PATIENCE)
        if {outcome.results["root"], outcome.facts["steps"], len(outcome.results), seen["step.succeeded"]} != {size}:
            sys.exit("a child's result was not counted exactly once")
        text = f"{size - 1:,} children, {len(WIDTHS)} deep, on one slot, each counted once"
        text += f", in {time.monotonic() - began:.1f} s with {killed} kills and {seen['step.lost']} lost attempts"
        yield text, not kills or seen["step.lost"] > 0


async def _start_sleepers(site: Site, times: list[list[float]], apart: bool) -> list[Task]:
    steps = [Step(f"s{n}", role="sleeper", input=[str(site.log), each]) for n, each in enumerate(times)]
    plans, tasks = [[step] for step in steps] if apart else [steps], list[Task]()
    for at in range(0, len(plans), SLOTS):
        tasks += await asyncio.gather(*(site.memory.create_task("Sleep", plan) for plan in plans[at : at + SLOTS]))
    await site.has_logged("began", len(steps))
    return tasks


async def _counts(memory: Memory, status: str) -> int:
    return sum(task.counts.get(status, 0) for task in await memory.tasks())


async def _sleepers(topology: str, apart: bool) -> Figures:
    """Each sleeps twice: until a time of its own, and then until the same time as all others."""
    name = f"{SLEEPERS:,} sleepers in {f'{SLEEPERS:,} tasks' if apart else 'one task'}"
    async with _site(topology) as site:
        began = time.time()
        await site.fleet.start_many(2, "--concurrency", SLOTS)
        start_up, began = time.time() - began, time.time()
        trial = await _start_sleepers(site, [[began + PATIENCE]] * (SLEEPERS // 10), apart)
        parking = 10 * (time.time() - began)  # How long this machine will take to park them all.
        for task in trial:
            await task.delete()
        site.log.unlink()
        idle = await site.scripts_a_second()
        first = time.time() + 1.5 * parking + 3 * start_up + COUNTED_SECONDS + 8
        last = first + SPREAD_SECONDS + max(parking / 4, 2)
        await _start_sleepers(site, [[first + SPREAD_SECONDS * n / SLEEPERS, last] for n in range(SLEEPERS)], apart)
        while await _counts(site.memory, "waiting") < SLEEPERS and time.time() < first:
            await asyncio.sleep(0.25)
        asleep = await site.scripts_a_second()
        text = f"{name} hold no slot; workers call {asleep:.1f} scripts a second, and {idle:.1f} with no task"
        yield text, asleep <= 1.25 * idle + 1
        await site.fleet.aclose()
        await asyncio.to_thread(site.restart_servers)
        await site.fleet.start_many(2, "--concurrency", SLOTS)
        if time.time() > first:
            yield f"{name} were due before the restart had ended", False
        await asyncio.sleep(last - time.time())
        await site.has_logged("woke-1", SLEEPERS)
        async with asyncio.timeout(PATIENCE):
            while await _counts(site.memory, "succeeded") < SLEEPERS:
                await asyncio.sleep(0.25)
        for number, how in enumerate([f"over {SPREAD_SECONDS} s", f"all at once, for {2 * SLOTS} slots"]):
            late = sorted({id: float(by) for id, by in reversed(logged(site.log, f"woke-{number}"))}.values())
            if len(late) != SLEEPERS or late[0] < -0.005:
                sys.exit("a sleeper woke early, or never")
            text = f"{name}, after a restart of Redis and workers, due {how}: late by {late[0]:.2f} s at least"
            # All at once, only the first find a free slot.
            on_time = late[2 * SLOTS - 1 if number else -1] <= 1
            yield f"{text}, {late[len(late) // 2]:.2f} s at the median and {late[-1]:.2f} s at most", on_time


def most_inside(log: Path) -> int:
    moves = [(float(words[0]), by) for word, by in (("in", 1), ("out", -1)) for words in logged(log, word)]
    return max(accumulate(by for _, by in sorted(moves)))


async def _rate(topology: str) -> Figures:
    async with _site(topology) as site:
        await site.fleet.start_many(4, "--concurrency", SLOTS)
        call = [str(site.log), {"slots": LIMIT_SLOTS, "per_minute": PER_MINUTE}, CALL_SECONDS]
        for _ in range(2 * (WINDOWS + 1)):  # More than the limit can admit.
            steps = [Step(f"s{n}", role="caller", input=call) for n in range(PER_MINUTE // 2)]
            await site.memory.create_task("Call", steps)
        await site.has_logged("in", 1)
        await asyncio.sleep(60 * WINDOWS + 5)
        times = sorted(float(at) for at, _ in logged(site.log, "in"))
        in_minute = [bisect_left(times, at + 60) - n for n, at in enumerate(times)]
        share = bisect_left(times, times[0] + 60 * WINDOWS) / (WINDOWS * PER_MINUTE)
        processes, inside = len({pid for _, pid in logged(site.log, "in")}), most_inside(site.log)
        text = f"{processes} processes under slots={LIMIT_SLOTS}, per_minute={PER_MINUTE}: at most {inside} inside and"
        text += f" {max(in_minute)} in any 60 s; {share:.1%} of the rate over {WINDOWS} minutes"
        yield text, processes == 4 and inside <= LIMIT_SLOTS and max(in_minute) <= PER_MINUTE and share >= 0.9


async def _lock(topology: str) -> Figures:
    async with _site(topology) as site:
        holder = await site.fleet.start("--lease", LEASE)
        steps = [Step(f"s{n}", role="caller", input=[str(site.log), {"slots": 1}, PATIENCE]) for n in range(3)]
        await site.memory.create_task("Hold", steps)
        await site.has_logged("in", 1)
        await site.fleet.start("--lease", LEASE)
        await asyncio.sleep(2 * LEASE)  # A living holder keeps it past its first lease.
        killed = time.time()
        await holder.kill()
        await site.has_logged("in", 2)
        took = float(logged(site.log, "in")[1][0]) - killed
        yield (
            f"a killed holder's lock is taken again after {took:.2f} s, with a lease of {LEASE} s",
            0 < took < LEASE + 2,
        )


async def trees(topology: str) -> Figures:
    for kills in (False, True):
        async for figure in _tree(topology, kills):
            yield figure


async def sleepers(topology: str) -> Figures:
    for apart in (False, True):
        async for figure in _sleepers(topology, apart):
            yield figure


async def limits(topology: str) -> Figures:
    async for figure in _side_by_side(_lock(topology), _rate(topology)):
        yield figure


async def waits(topology: str) -> Figures:
    """All three. Most of their time is spent waiting."""
    async for figure in _side_by_side(sleepers(topology), trees(topology), limits(topology)):
        yield figure


async def _side_by_side(first: Figures, *others: Figures) -> Figures:
    async def collect(figures: Figures) -> list[tuple[str, bool]]:
        return [figure async for figure in figures]

    running = [asyncio.create_task(collect(figures)) for figures in others]
    async for figure in first:
        yield figure
    for each in running:
        for figure in await each:
            yield figure
