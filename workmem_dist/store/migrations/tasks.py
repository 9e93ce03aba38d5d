"""Converts the tasks of format 1. Each call converts a batch whole, so it may stop or race at any point."""

from collections.abc import Callable

from workmem_dist.errors import Conflict
from workmem_dist.model.plan import listed
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.schema.keys import Key, Partition, TaskKeys

GUARD = "this has moved to a later format: upgrade workmem-dist"
TASKS_A_REPORT = 100
_RENAMED = {"backoffs": Key.timers, "unfolded": Key.uncompacted}
_CONVERTED = (Key.steps, Key.jobs, Key.history, Key.ledger, Key.blobs)


async def shut_older_processes_out(namespace: Namespace) -> None:
    """Looks at every partition first, so that a refusal leaves the older processes working."""
    for args in ({}, {"guard": GUARD}):
        for partition in namespace.keys.partitions:
            keys = [partition.prefix + name for name in ("holders", "receipts", "pulse", "roster", "idle", "lanes")]
            if live := await namespace.server.run("fence_format_1", keys, args):
                raise Conflict(
                    f"namespace {namespace.name!r} has format 1, and cannot be migrated while workers or coordinators "
                    f"of the older release are alive: stop {listed(live, 10)}, and connect again. "
                    "One that was killed counts as alive until its lease ends, by default for 10 s"
                )


async def migrate_tasks(namespace: Namespace, progress: Callable[[str], None]) -> None:
    tasks = await namespace.all_tasks()
    for done, task in enumerate(tasks, 1):
        await _migrate_task(namespace, task)
        if done % TASKS_A_REPORT == 0 or done == len(tasks):
            progress(f"tasks: {done:,} of {len(tasks):,} migrated")
    for partition in namespace.keys.partitions:
        await _drop_unpublished(namespace, partition)


async def _drop_unpublished(namespace: Namespace, partition: Partition) -> None:
    """Their creators can no longer finish them. They are all that is left in the old timetable."""
    duties = partition.prefix + "duties"
    while handles := await namespace.server.call(duties, "ZRANGE", duties, 0, 99):
        for handle in handles:
            await _migrate_task(namespace, TaskKeys(partition, handle))


async def _migrate_task(namespace: Namespace, task: TaskKeys) -> None:
    prefix = task.key(Key.task).removesuffix(Key.task)
    old = {name: prefix + name for name in _RENAMED} | {name: f"{prefix}{name}:1" for name in _CONVERTED}
    old |= {name: task.partition.prefix + name for name in ("due", "duties")}
    keys = [*task.partition.keys, *task.keys, *old.values()]
    args = {"tasks": [task.handle], "old": list(old), "renamed": _RENAMED, "converted": _CONVERTED, "guard": GUARD}
    while await namespace.server.run("migrate_task", keys, args | {"clustered": namespace.server.clustered}):
        pass
