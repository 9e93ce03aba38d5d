"""Which step goes first: between tasks, and within one."""

import asyncio
import json
import sys
import time
from graphlib import TopologicalSorter
from itertools import combinations_with_replacement
from pathlib import Path

from benchmarks.scale.rig import SLOTS, Figures, expect, fresh_rig, side_by_side, times_of
from workmem_dist import Step

SCALED_BOUND_SECONDS = 4
MOST_OVER_BOUND = 1.1


async def turns() -> Figures:
    for size in (10_000, 100_000):
        async with fresh_rig() as rig:
            large = await rig.memory.create_task("Sleep", side_by_side(size, role="sleeper", input=0.1))
            await rig.start_workers()
            await asyncio.sleep(0.5)
            small = await rig.memory.create_task("Sleep", side_by_side(1, role="sleeper", input=0))
            await expect(small, [1])
            await large.pause()
            (created,) = await times_of(small, "task.created")
            (started,) = await times_of(small, "step.started")
            ahead = sum(created < at < started for at in await times_of(large, "step.started"))
            text = f"behind {size:,} steps of 100 ms, a small task started in {started - created} ms, after {ahead}"
            yield f"{text} more of them", ahead < SLOTS


def _paths_before(parents: dict[str, list[str]], weights: dict[str, float]) -> dict[str, float]:
    longest: dict[str, float] = {}
    for step in TopologicalSorter(parents).static_order():
        longest[step] = max((longest[parent] + weights[parent] for parent in parents[step]), default=0)
    return longest


def _packed(seconds: list[float]) -> float:
    """Some slot gets an even share of the work, and some slot runs k + 1 of the k * SLOTS + 1 longest steps."""
    ranked = sorted(seconds, reverse=True)
    rounds = (sum(ranked[last - k : last + 1]) for k, last in enumerate(range(0, len(ranked), SLOTS)))
    return max(sum(ranked) / SLOTS, *rounds)


def _lower_bound(parents: dict[str, list[str]], seconds: dict[str, float]) -> float:
    """No schedule beats the longest path, or a run of levels packed between the least that comes before and after."""
    children: dict[str, list[str]] = {step: [] for step in parents}
    for step, after in parents.items():
        for parent in after:
            children[parent].append(step)
    head, tail = _paths_before(parents, seconds), _paths_before(children, seconds)
    level = _paths_before(parents, dict.fromkeys(parents, 1))
    bounds = [head[step] + seconds[step] + tail[step] for step in parents]
    for first, last in combinations_with_replacement(sorted(set(level.values())), 2):
        steps = [step for step in parents if first <= level[step] <= last]
        around = min(head[step] for step in steps) + min(tail[step] for step in steps)
        bounds.append(around + _packed([seconds[step] for step in steps]))
    return max(bounds)


async def workflows(paths: list[Path]) -> Figures:
    async with fresh_rig() as rig:
        await rig.start_workers(1)
        for path in paths:
            workflow = json.loads(path.read_bytes())["workflow"]
            parents = {step["id"]: step["parents"] for step in workflow["specification"]["tasks"]}
            seconds = {step["id"]: step["runtimeInSeconds"] for step in workflow["execution"]["tasks"]}
            scale = SCALED_BOUND_SECONDS / _lower_bound(parents, seconds)
            plan = [Step(id, role="sleeper", after=after, input=seconds[id] * scale) for id, after in parents.items()]
            start = time.perf_counter()
            await expect(await rig.memory.create_task("Replay", plan), [1] * len(plan))
            took = time.perf_counter() - start
            if (over := took / SCALED_BOUND_SECONDS) < 1:
                sys.exit(f"{path.stem} beat its lower bound, so dependencies or slots were ignored")
            text = f"{path.stem}, {len(plan):,} steps: {took:.2f} s for a bound of {SCALED_BOUND_SECONDS} s"
            yield f"{text} ({over - 1:+.0%})", over <= MOST_OVER_BOUND
