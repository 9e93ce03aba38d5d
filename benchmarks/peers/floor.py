"""The floor: one bare Lua script on redis-py and uvloop, which commits a batch of steps and claims the next."""

import json
from pathlib import Path
from typing import Any
from uuid import uuid4

import uvloop
from redis.asyncio import Redis

from benchmarks.driver import URL, announce_ready, is_worker, measure
from benchmarks.workloads import SLOTS, Workload, add_up

server: Any = Redis.from_url(URL, decode_responses=True, socket_timeout=None)
advance = server.register_script(Path(__file__).with_suffix(".lua").read_text())


async def work() -> None:
    announce_ready()
    commits: list[tuple[str, str, str]] = []
    while True:
        claims = json.loads(await advance(args=["[]", json.dumps(commits), SLOTS]))
        commits = [(step_id, token, add_up(inputs)) for step_id, token, inputs in claims]
        if not commits:
            await server.blpop("bell")


async def execute(workload: Workload) -> list[str]:
    plan = workload.plan
    children: list[list[int]] = [[] for _ in plan]
    for step, parents in enumerate(plan):
        for parent in parents:
            children[parent].append(step)
    for _ in range(workload.tasks):
        task_id = uuid4().hex[:12]
        ids = [f"{task_id}.{step}" for step in range(len(plan))]
        steps = [
            (ids[step], len(parents), ",".join(ids[n] for n in parents), ",".join(ids[n] for n in children[step]))
            for step, parents in enumerate(plan)
        ]
        await advance(args=[json.dumps(steps), "[]", 0])
    results: list[str] = []
    while len(results) < workload.tasks:
        _, popped = await server.blmpop(0, 1, "outcomes", direction="LEFT", count=workload.tasks)
        results += popped
    return results


if __name__ == "__main__":
    uvloop.run(work() if is_worker() else measure(execute))
