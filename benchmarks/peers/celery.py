"""Celery with Redis as broker and backend: chains and chords, late acknowledgement, and the solo pool."""

import asyncio
import json
import os
import sys
from typing import Any

from celery import Celery, chain, chord, signals

from benchmarks.driver import POLL_SECONDS, URL, announce_ready, is_worker, measure
from benchmarks.workloads import SLOTS, Workload, add_up

app = Celery("bench", broker=URL, backend=URL)
app.conf.task_acks_late = True
app.conf.task_reject_on_worker_lost = True
app.conf.worker_prefetch_multiplier = SLOTS
app.conf.worker_enable_remote_control = False
app.conf.worker_redirect_stdouts = False


@app.task(name="step")
def step(*inputs: str) -> str:
    return add_up(inputs)


@app.task(name="join")
def join(inputs: list[str]) -> str:
    return add_up(inputs)


def submit(workload: Workload) -> Any:
    if workload.shape == "chain":
        return chain(*(step.s() for _ in range(workload.size)))()
    if workload.shape == "fan":
        return chord([step.s() for _ in range(workload.size)])(join.s())
    return chain(step.s(), chord([step.s() for _ in range(3)], join.s()))()


async def execute(workload: Workload) -> list[str]:
    results = []
    for handle in [submit(workload) for _ in range(workload.tasks)]:
        key = app.backend.get_key_for_task(handle.id)
        while not (record := app.backend.client.get(key)):  # handle.get() would also read every parent's result
            await asyncio.sleep(POLL_SECONDS)
        results.append(json.loads(record)["result"])
    return results


if __name__ == "__main__":
    if is_worker():
        signals.worker_ready.connect(lambda **_: announce_ready(), weak=False)
        options = ["--pool=solo", "--concurrency=1", "--loglevel=ERROR", f"--hostname=bench{os.getpid()}"]
        app.worker_main(["--quiet", "worker", *options, "--without-gossip", "--without-mingle", "--without-heartbeat"])
    else:
        asyncio.run(measure(execute))
        sys.unraisablehook = lambda _: None  # result handles try to reconnect while the interpreter exits
