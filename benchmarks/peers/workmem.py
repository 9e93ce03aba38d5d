"""This library, through `workmem worker`, with default settings but for the number of slots."""

import asyncio
import sys
from functools import partial

from benchmarks.driver import URL, announce_ready, is_worker, measure
from benchmarks.workloads import SLOTS, Workload, add_up
from workmem_dist import Claim, Crew, Memory, Step, cli, connect

crew = Crew()


@crew.agent()
async def step(claim: Claim) -> str:
    return add_up((await claim.inputs()).values())


async def execute(memory: Memory, workload: Workload) -> list[str]:
    steps = [Step(str(n), after=[str(parent) for parent in parents]) for n, parents in enumerate(workload.plan)]
    tasks = [await memory.create_task("Add up", steps) for _ in range(workload.tasks)]
    return [outcome.results[steps[-1].id] for outcome in await asyncio.gather(*(task.wait() for task in tasks))]


async def drive() -> None:
    async with connect(URL) as memory:
        await measure(partial(execute, memory))


if __name__ == "__main__":
    if is_worker():
        sys.argv += ["benchmarks.peers.workmem:crew", "--concurrency", str(SLOTS), "--url", URL]
        announce_ready()
        cli.main()
    else:
        asyncio.run(drive())
