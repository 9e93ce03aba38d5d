"""Moves the tasks of format 1 to their new keys. Each call moves a batch whole, so it may stop or race at any point."""

from collections.abc import Callable

from workmem_dist.errors import Conflict
from workmem_dist.model.plan import listed
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.schema.keys import Key, Partition, PartitionKey, TaskKeys

GUARD = "this namespace has moved to a later format: upgrade workmem-dist"
_ONLY_MOVED = {"backoffs": Key.timers, "unfolded": Key.uncompacted} | {
    name: Key(name)
    for name in (
        *("specs", "results", "ready", "leases", "links", "facts", "fact_order"),
        *("constraints", "notes", "contexts", "digests", "events"),
    )
}
_CONVERTED = ("task", "steps", "jobs", "history", "ledger", "blobs")
_GUARDED_AT_THE_END = ("monitor", "tasks", "created")
_DROPPED = ("queue", "idle", "due", "duties", "roster", "lanes")


async def shut_older_processes_out(namespace: Namespace) -> None:
    """Looks at every partition first, so that a refusal leaves the older processes working."""
    for args in ({}, {"guard": GUARD}):
        for partition in namespace.keys.partitions:
            keys = [partition.tag + name for name in ("holders", "receipts", "pulse")]
            if live := await namespace.server.run("fence_format_1", keys, args):
                raise Conflict(
                    f"namespace {namespace.name!r} has format 1, and cannot be migrated while workers or coordinators "
                    f"of the older release are alive: stop {listed(live, 10)}, and connect again. "
                    "One that was killed counts as alive until its lease ends, by default for 10 s"
                )


async def migrate_tasks(namespace: Namespace, progress: Callable[[str], None]) -> None:
    server, done = namespace.server, 0
    for partition in namespace.keys.partitions:
        lists = [partition.tag + name for name in ("created", "duties")]
        while (found := await server.run("list_format_1", lists, {}))[1]:
            left, handles = found
            for handle in handles:
                await _migrate_task(namespace, partition, handle, lists)
            if left:
                done += len(handles)
                progress(f"tasks: {done:,} migrated, {left - len(handles):,} left in partition {partition.number}")
        keys = [partition.key(PartitionKey.monitor), *(partition.tag + n for n in _GUARDED_AT_THE_END + _DROPPED)]
        await server.run(
            "retire_format_1", keys, {"guard": GUARD, "guards": len(_GUARDED_AT_THE_END), "keys": len(keys)}
        )


async def _migrate_task(namespace: Namespace, partition: Partition, handle: str, lists: list[str]) -> None:
    names = [*_CONVERTED, *_ONLY_MOVED]
    old = [f"{partition.tag}task:{handle}:{name}" for name in names]
    keys = [*partition.keys, *TaskKeys(partition, handle).keys, *old, *lists]
    args = {"tasks": [handle], "old": [*names, "created", "duties"], "kept": _ONLY_MOVED}
    while await namespace.server.run("migrate_task", keys, args | {"clustered": namespace.server.clustered}):
        pass
