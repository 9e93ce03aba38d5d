"""Time, at the usual size and at ten times it."""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from benchmarks.scale.rig import Figures, Rig, chain, expect, fresh_rig, side_by_side, times_of
from workmem_dist import Step, TaskFailed

MOST_GROWTH = 1.5
LONGEST_SCRIPT_MS = 20


def _growth(usual: float, tenfold: float, sizes: str) -> tuple[str, bool]:
    text = f"{usual * 1e6:.0f} and {tenfold * 1e6:.0f} µs a step at {sizes}: {tenfold / usual:.2f} times"
    return text, tenfold <= MOST_GROWTH * usual


async def _one_task(plan: list[Step], counts: list[int]) -> float:
    async with fresh_rig() as rig:
        await rig.start_workers()
        start = time.perf_counter()
        await expect(await rig.memory.create_task("Add up", plan), counts)
        return (time.perf_counter() - start) / len(plan)


async def steps() -> Figures:
    usual, tenfold = [await _one_task(side_by_side(size), [1] * size) for size in (10_000, 100_000)]
    yield _growth(usual, tenfold, "10,000 and 100,000 steps in a task")


async def fan_in() -> Figures:
    seconds = []
    for size in (1000, 10_000):
        parents = side_by_side(size)
        join = Step("join", after=[parent.id for parent in parents])
        seconds.append(await _one_task([*parents, join], [1] * size + [size + 1]))
    yield _growth(seconds[0], seconds[1], "a fan-in of 1,000 and 10,000")


async def _live_tasks(count: int) -> float:
    """All are created before a worker starts. Timed by the server, from the first start to the last end."""
    async with fresh_rig() as rig:
        created = [await rig.memory.create_task("Add up", chain(3)) for _ in range(count)]
        await rig.start_workers()
        await created[-1].wait()
        for task in created:
            await expect(task, [1, 2, 3])
        first = min(await times_of(created[0], "step.started"))
        last = max(summary.ended_at.timestamp() for summary in await rig.memory.tasks() if summary.ended_at)
        return (last - first / 1000) / (3 * count)


async def tasks() -> Figures:
    yield _growth(await _live_tasks(1000), await _live_tasks(10_000), "1,000 and 10,000 live tasks")


async def slowlog() -> Figures:
    for size in (10_000, 100_000):
        async with fresh_rig() as rig:
            for action, slowest in (await _slowest_commands(rig, size)).items():
                yield f"{action} {size:,} steps: slowest command {slowest:.1f} ms", slowest <= LONGEST_SCRIPT_MS


async def _slowest_commands(rig: Rig, size: int) -> dict[str, float]:
    slowest: dict[str, float] = {}
    await rig.redis.config_set("slowlog-log-slower-than", 200)
    await rig.redis.config_set("slowlog-max-len", 1_000_000)

    @asynccontextmanager
    async def watching(action: str) -> AsyncIterator[None]:
        await rig.redis.slowlog_reset()
        yield
        entries = [entry for entry in await rig.redis.slowlog_get(-1) if not entry["command"].startswith(b"SLOWLOG")]
        slowest[action] = max((entry["duration"] for entry in entries), default=200) / 1000

    plan = side_by_side(size, role="reader")
    async with watching("creating"):
        task = await rig.memory.create_task("Read", plan, facts={"rate": 1})
    # The workers then stop, so that every corrected step is left to cancel.
    async with aclosing(rig.fleet), watching("running"):
        await rig.start_workers()
        await expect(task, [1] * size)
    async with watching("correcting"):
        await task.correct("rate", 2)
    if (await task.summary()).counts != {"ready": size}:
        sys.exit("the correction did not reach every step")
    async with watching("cancelling"):
        await task.cancel()
    async with watching("deleting"):
        await task.delete()
    between = side_by_side(size - 2, after="first")
    diamond = [Step("first"), *between, Step("last", after=[step.id for step in between])]
    async with aclosing(rig.fleet):
        await rig.start_workers()
        async with watching("fanning out to and in from"):
            await expect(
                await rig.memory.create_task("Add up", diamond), [1, *[2] * len(between), 1 + 2 * len(between)]
            )
        async with watching("skipping"):
            with suppress(TaskFailed):
                task = await rig.memory.create_task("Fail", [Step("first", role="reader", retries=0), *diamond[1:]])
                await task.wait()
        if (await task.summary()).counts != {"failed": 1, "skipped": size - 1}:
            sys.exit("the failure did not reach every step")
    return slowest
