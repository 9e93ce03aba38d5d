"""The name of every key and channel. docs/redis-layout.md says what each holds."""

import secrets
import zlib

FORMAT = 1
CLUSTER_PARTITIONS = 16

PARTITION_KEYS = (
    "tasks",
    "created",
    "queue",
    "idle",
    "due",
    "duties",
    "holders",
    "roster",
    "pulse",
    "receipts",
    "lanes",
    "monitor",
)
TASK_KEYS = (
    "task",
    "steps",
    "specs",
    "results",
    "ready",
    "leases",
    "backoffs",
    "links",
    "jobs",
    "facts",
    "fact_order",
    "history",
    "constraints",
    "notes",
    "contexts",
    "ledger",
    "blobs",
    "unfolded",
    "digests",
    "events",
)


class Keys:
    """One namespace's names. A namespace has no ':', so no two share a prefix."""

    def __init__(self, namespace: str, partitions: int) -> None:
        self.prefix = f"workmem:{namespace}:"
        self.settings = f"{self.prefix}settings"
        self.partitions = [Partition(self.prefix, number) for number in range(partitions)]

    def partition_of(self, name: str) -> "Partition":
        return self.partitions[zlib.crc32(name.encode()) % len(self.partitions)]

    def partition_of_handle(self, handle: str) -> "Partition":
        return self.partition_of(handle.rpartition(":")[0])

    def session(self, session_id: str) -> list[str]:
        return [f"{self.prefix}session:{{{session_id.encode().hex()}}}:{name}" for name in ("turns", "ids", "settings")]

    def long_term(self, scope: str) -> str:
        """The prefix of one scope's long-term keys, which share a hash tag."""
        return f"{self.prefix}long-term:{{{scope.encode().hex()}}}:"


class Partition:
    """The keys that the tasks under one hash tag share."""

    def __init__(self, prefix: str, number: int) -> None:
        self.number = number
        self.prefix = f"{prefix}{{{number}}}:"
        self.keys = [self.key(name) for name in PARTITION_KEYS]

    def key(self, name: str) -> str:
        return self.prefix + name


class TaskKeys:
    """One incarnation of a task. Its `handle` is the id, a colon and a random part."""

    __slots__ = ("handle", "id", "keys", "partition")

    def __init__(self, partition: Partition, handle: str) -> None:
        self.partition = partition
        self.handle = handle
        self.id = handle.rpartition(":")[0]
        prefix = f"{partition.prefix}task:{handle}:"
        self.keys = [prefix + name for name in TASK_KEYS]

    def key(self, name: str) -> str:
        return self.keys[TASK_KEYS.index(name)]


def new_handle(task_id: str) -> str:
    return f"{task_id}:{secrets.token_hex(5)}"
