"""Steps a second on three plans, with two workers of 32 slots: python -m benchmarks.throughput"""

import asyncio
import statistics
import subprocess
import sys
import time

from benchmarks.servers import redis_server
from workmem_dist import Claim, Crew, Memory, Step, connect

RUNS = 5
# Each plan lists every step's parents. With it: how many tasks, and what the last step must return.
WORKLOADS: dict[str, tuple[list[list[int]], int, int]] = {
    "A: 2,000 steps and a join": ([[]] * 2000 + [list(range(2000))], 1, 2001),
    "B: a chain of 200": ([[]] + [[n] for n in range(199)], 1, 200),
    "C: 200 tasks of five steps": ([[], [0], [0], [0], [1, 2, 3]], 200, 7),
}

crew = Crew()


@crew.agent()
async def work(claim: Claim) -> str:
    return str(1 + sum(map(int, (await claim.inputs()).values()))).zfill(200)


async def steps_a_second(memory: Memory, plan: list[list[int]], copies: int, expected: int) -> float:
    start = time.perf_counter()
    steps = [Step(str(n), after=[str(parent) for parent in parents]) for n, parents in enumerate(plan)]
    tasks = [await memory.create_task("Add up", steps) for _ in range(copies)]
    outcomes = [await task.wait(120) for task in tasks]
    seconds = time.perf_counter() - start
    if any(int(outcome.results[steps[-1].id]) != expected for outcome in outcomes):
        sys.exit("a task gave a wrong result")
    return copies * len(plan) / seconds


async def measure(url: str) -> None:
    async with connect(url) as memory:
        await steps_a_second(memory, [[]] * 100 + [list(range(100))], 1, 101)
        await asyncio.sleep(1)
        for name, workload in WORKLOADS.items():
            rate = statistics.median([await steps_a_second(memory, *workload) for _ in range(RUNS)])
            print(f"{name}: {rate:,.0f} steps/s, {1000 / rate:.2f} ms a step")


def main() -> None:
    with redis_server() as url:
        command = ["-m", "workmem_dist.cli", "worker", "benchmarks.throughput:crew", "--concurrency", "32"]
        workers = [subprocess.Popen([sys.executable, *command, "--url", url]) for _ in range(2)]
        try:
            asyncio.run(measure(url))
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()


if __name__ == "__main__":
    main()
