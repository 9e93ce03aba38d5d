"""What must be gone, and what must be untouched, once every task of a run has ended."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from chaos.breaches import Breach
from chaos.deployment import Deployment, until
from chaos.driver import collect, insist
from chaos.handlers import NAMESPACE
from workmem_dist import Memory

T = TypeVar("T")
FLEETING_TASKS = 5


async def leftovers(deployment: Deployment, memory: Memory, neighbour: Memory) -> list[Breach]:
    breaches = []
    if keys := await _lasting(partial(deployment.keys, f"workmem:{NAMESPACE}:*:task:*")):
        breaches.append(Breach("8", f"{len(keys)} keys outlived their tasks, such as {keys[0][1]}"))
    if leaks := await _lasting(partial(_leaked_limits, deployment)):
        breaches.append(Breach("limit", f"{len(leaks)} leaks, such as {leaks[:3]}"))
    if len(records := await collect(partial(memory.export_records, "fleeting"))) != FLEETING_TASKS:
        breaches.append(Breach("8", f"{FLEETING_TASKS} tasks that expired left {len(records)} records"))
    if not await deployment.keys("workmem:neighbour:*:task:*"):
        breaches.append(Breach("8", "the keys of a live task are gone, or are no longer named as this check expects"))
    step = (await insist(neighbour.task("t0").snapshot)).steps["s0"]
    if (step.status, step.attempts) != ("ready", 0) or await collect(neighbour.export_records):
        breaches.append(Breach("9", "the neighbouring namespace was touched"))
    return breaches


async def _lasting(find: Callable[[], Awaitable[list[T]]]) -> list[T]:
    """What `find` still finds after a long wait."""

    async def is_clean() -> bool:
        return not await find()

    with suppress(TimeoutError):
        await until("keys to go", is_clean)
        return []  # Another look could catch a limit while its keys go.
    return await find()


async def _leaked_limits(deployment: Deployment) -> list[str]:
    """Only charges, and the tickets of parked steps that are gone, may stay, and only with a time to remove them."""
    leaks, prefix = [], f"workmem:{NAMESPACE}:"
    limits = {(node, key.rpartition(":")[0]) for node, key in await deployment.keys(f"{prefix}*:limit:*")}
    due = sum([await node.ask("ZCARD", key) for node, key in await deployment.keys(f"{prefix}*:limits_due")])
    if due != len(limits):
        leaks.append(f"{len(limits)} limits have keys, and {due} are due to be looked at")
    for node, limit in limits:
        rows = [json.loads(row) for row in await node.ask("HVALS", f"{limit}:tickets")]
        tickets = [row for row in rows if "status" in row]
        if not tickets and not await node.ask("EXISTS", f"{limit}:charges"):
            leaks.append(f"{limit} is idle")
        leaks += [f"{limit} has {row}" for row in rows if row.get("busy")]
        leaks += [f"{limit} has {row}" for row in tickets if row["status"] != "absent" and not row.get("per_minute")]
    return leaks
