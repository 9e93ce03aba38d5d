"""Dramatiq: a pipeline for the chain, and groups with a completion callback for the joins."""

import asyncio
import threading
from typing import Any
from uuid import uuid4

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits import backends as barrier_backends
from dramatiq.results import Results
from dramatiq.results import backends as result_backends
from redis import Redis

from benchmarks.driver import URL, announce_ready, is_worker, measure
from benchmarks.workloads import Workload, add_up

THREADS = 4
MAX_BACKOFF_MS = 10  # the broker polls, and by default backs off to a second
WAIT_SECONDS = 60

store = result_backends.RedisBackend(client=Redis.from_url(URL, socket_timeout=None))
broker = RedisBroker(url=URL)
broker.add_middleware(Results(backend=store, store_results=True))
broker.add_middleware(GroupCallbacks(barrier_backends.RedisBackend(url=URL)))
dramatiq.set_broker(broker)


@dramatiq.actor
def step(*inputs: str) -> str:
    return add_up(inputs)


@dramatiq.actor
def join(task_id: str, width: int) -> str:
    reads = store.client.pipeline(transaction=False)
    for branch in branches(task_id, width):
        reads.lindex(store.build_message_key(branch), 0)
    return add_up(store.unwrap_result(store.encoder.decode(record)) for record in reads.execute())


@dramatiq.actor
def open_diamond(task_id: str) -> str:
    """A pipeline cannot lead into a group, so the first step sends the group itself."""
    result = add_up([])
    fan_out(task_id, 3, result)
    return result


def branches(task_id: str, width: int, *inputs: str) -> list[Any]:
    # Ids that the join can work out keep its message small, and every branch carries a copy of that.
    return [step.message(*inputs).copy(message_id=f"{task_id}.{n}") for n in range(width)]


def join_message(task_id: str, width: int) -> Any:
    return join.message(task_id, width).copy(message_id=task_id)


def fan_out(task_id: str, width: int, *inputs: str) -> None:
    group = dramatiq.group(branches(task_id, width, *inputs))
    group.add_completion_callback(join_message(task_id, width))
    group.run()


def submit(workload: Workload) -> Any:
    """Send one task and return its last message."""
    if workload.shape == "chain":
        return dramatiq.pipeline([step.message() for _ in range(workload.size)]).run().messages[-1]
    task_id = uuid4().hex
    if workload.shape == "fan":
        fan_out(task_id, workload.size)
        return join_message(task_id, workload.size)
    open_diamond.send(task_id)
    return join_message(task_id, 3)


async def execute(workload: Workload) -> list[str]:
    last_messages = [submit(workload) for _ in range(workload.tasks)]
    return [last.get_result(backend=store, block=True, timeout=WAIT_SECONDS * 1000) for last in last_messages]


if __name__ == "__main__":
    if is_worker():
        broker.emit_after("process_boot")
        dramatiq.Worker(broker, worker_threads=THREADS, worker_timeout=MAX_BACKOFF_MS).start()
        announce_ready()
        threading.Event().wait()
    else:
        asyncio.run(measure(execute))
