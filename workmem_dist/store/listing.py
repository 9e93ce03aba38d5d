"""Tasks in the order of their creation, read at the cost of the page."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from workmem_dist.errors import NotFound
from workmem_dist.store.namespace import Namespace, pairs
from workmem_dist.store.schema.keys import Partition, PartitionKey


class Place(NamedTuple):
    created: int = 1  # microseconds
    handle: str = ""


async def place_of(namespace: Namespace, task_id: str, created_at: int | None = None) -> Place:
    """With its creation time in milliseconds, a task that was deleted since still has a place."""
    with suppress(NotFound):
        task = await namespace.find(task_id)
        key = task.partition.key(PartitionKey.created)
        created = int(float(await namespace.server.call(key, "ZSCORE", key, task.handle) or 0))
        if created and created_at in (None, created // 1000):
            return Place(created, task.handle)
    if created_at is None:
        raise NotFound(f"after names task {task_id!r}, which does not exist: pass its TaskSummary instead")
    return Place(created_at * 1000)


async def tasks_after(namespace: Namespace, scope: str | None, after: Place, count: int) -> list[Place]:
    reads = (_page(namespace, partition, scope, after, count) for partition in namespace.keys.partitions)
    return sorted(place for page in await asyncio.gather(*reads) for place in page)[:count]


async def _page(namespace: Namespace, partition: Partition, scope: str | None, after: Place, count: int) -> list[Place]:
    call = namespace.server.call
    if scope is not None:
        key, start = partition.key(PartitionKey.scopes), f"({scope}\t{after.created:016}\t{after.handle}"
        members = await call(key, "ZRANGE", key, start, f"({scope}\n", "BYLEX", "LIMIT", 0, count)
        return [Place(int(created), handle) for _, created, handle in (member.split("\t") for member in members)]
    key = partition.key(PartitionKey.created)
    tied = await call(key, "ZRANGE", key, after.created, after.created, "BYSCORE")
    later = await call(key, "ZRANGE", key, f"({after.created}", "+inf", "BYSCORE", "LIMIT", 0, count, "WITHSCORES")
    return [
        *(Place(after.created, handle) for handle in tied if handle > after.handle),
        *(Place(int(float(created)), handle) for handle, created in pairs(later).items()),
    ]
