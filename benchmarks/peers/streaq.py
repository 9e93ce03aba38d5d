"""streaq on uvloop, with batched enqueues. Its `after` passes no results, so a join fetches them with one MGET."""

import asyncio
from typing import Any

import uvloop
from streaq import Worker

from benchmarks.driver import POLL_SECONDS, URL, announce_ready, is_worker, measure
from benchmarks.workloads import SLOTS, Workload, add_up

ENQUEUE_BATCH = 200

queue = Worker(redis_url=URL, concurrency=SLOTS, anyio_kwargs={"use_uvloop": True})


async def stored_results(job_ids: list[str]) -> list[str]:
    stored = await queue.redis.mget([queue.results_key + job_id for job_id in job_ids])
    return [(await queue.deserialize(record))["r"] for record in stored if record]


@queue.task(name="step")
async def step(*inputs: str) -> str:
    return add_up(inputs)


@queue.task(name="join")
async def join(parent_ids: list[str]) -> str:
    return add_up(await stored_results(parent_ids))


async def submit(workload: Workload) -> str:
    """Enqueue one task and return the id of its last job."""
    if workload.shape == "chain":
        last = step.enqueue()
        for _ in range(workload.size - 1):
            last = last.then(step)
        await last
        return str(last.id)
    jobs: list[Any] = []
    for parents in workload.plan:
        parent_ids = [jobs[parent].id for parent in parents]
        jobs.append(join.enqueue(parent_ids).start(after=parent_ids) if parents else step.enqueue())
    for start in range(0, len(jobs), ENQUEUE_BATCH):
        await queue.enqueue_many(jobs[start : start + ENQUEUE_BATCH])
    return str(jobs[-1].id)


async def execute(workload: Workload) -> list[str]:
    results = []
    for job_id in [await submit(workload) for _ in range(workload.tasks)]:
        while not (found := await stored_results([job_id])):  # polling is faster than Task.result()
            await asyncio.sleep(POLL_SECONDS)
        results += found
    return results


async def drive() -> None:
    async with queue:
        await measure(execute)


if __name__ == "__main__":
    if is_worker():
        announce_ready()
        queue.run_sync()
    else:
        uvloop.run(drive())
