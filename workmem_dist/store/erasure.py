"""Removes a scope's tasks, and what deleted tasks have left in their partition."""

from collections.abc import Awaitable, Callable

import msgspec

from workmem_dist.errors import NotFound
from workmem_dist.store.limits import Limit
from workmem_dist.store.namespace import PAGE, Namespace, pairs
from workmem_dist.store.namespace import pages as in_pages
from workmem_dist.store.schema.constants import UNLISTED
from workmem_dist.store.schema.keys import Partition, PartitionKey, TaskKeys
from workmem_dist.store.schema.rows import Presence
from workmem_dist.store.task_io import TaskIO

# Takes a task's handle and its session, and refuses whatever it may still promote.
Fence = Callable[[str, str | None], Awaitable[None]]


async def delete_tasks(namespace: Namespace, partition: Partition, scope: str, fence: Fence) -> int:
    """Deleting a task that is promoting adds an unlisted entry, which a later round meets."""
    call, key, count = namespace.server.call, partition.key(PartitionKey.scopes), 0
    while members := await call(key, "ZRANGE", key, f"[{scope}\t", f"({scope}\n", "BYLEX", "LIMIT", 0, PAGE):
        for member in members:
            _, created, handle, *session = member.split("\t")
            await TaskIO(namespace, TaskKeys(partition, handle)).run("delete", scope=scope)
            if created == UNLISTED:
                await fence(handle, session[0] if session else None)
            else:
                count += 1
            await call(key, "ZREM", key, member, writes=True)
    return count


async def remove_traces(namespace: Namespace, partition: Partition, scope: str) -> None:
    for name in (PartitionKey.replies, PartitionKey.queue):
        cursor = None
        while cursor != "0":
            cursor = await namespace.run("drop_traces", partition, [], {"key": name, "cursor": cursor or "0"})
    async for page in namespace.server.scan(partition.key(PartitionKey.limits_due), "ZSCAN", "COUNT", PAGE):
        for limit in pairs(page):
            await Limit(namespace, limit).drop_deleted_tasks()
    await _clear_roster(namespace, partition)
    await _clear_monitor(namespace, partition, scope)


async def _clear_roster(namespace: Namespace, partition: Partition) -> None:
    """A worker that was confined to a task names it."""
    async for page in namespace.server.scan(partition.key(PartitionKey.roster), "HSCAN", "COUNT", PAGE):
        for holder, row in pairs(page).items():
            if task_id := msgspec.json.decode(row.partition(" ")[2], type=Presence).task:
                try:
                    await namespace.find(task_id)
                except NotFound:
                    await namespace.beat(partition, [], [holder])


async def _clear_monitor(namespace: Namespace, partition: Partition, scope: str) -> None:
    """Read backwards, each `task.deleted` says whose the earlier entries of that id are.

    So those go last, and a run that was cut short can be repeated. One from format 1 names no owner, and may be ours.
    """
    stream, end = partition.key(PartitionKey.monitor), "+"
    is_ours, deletions = dict[str, bool](), list[str]()

    async def erase(ids: list[str], *, announce: bool) -> None:
        for page in in_pages(ids, 200):
            await namespace.server.run("erase_events", [stream, partition.erased], {"ids": page, "announce": announce})

    while entries := await namespace.server.call(stream, "XREVRANGE", stream, end, "-", "COUNT", PAGE):
        found: list[str] = []
        for entry_id, flat in entries:
            fields = pairs(flat)
            if is_deletion := fields["type"] == "task.deleted":
                is_ours[fields["task"]] = fields.get("owner", scope) == scope
            if is_ours.get(fields["task"]):
                (deletions if is_deletion else found).append(entry_id)
        await erase(found, announce=False)
        end = f"({entries[-1][0]}"
    await erase(deletions, announce=True)
