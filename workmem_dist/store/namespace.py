"""One namespace on one server: finding tasks, and making writes safe to repeat."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from workmem_dist.errors import Conflict, InvalidValue, LeaseLost, NotFound, WorkmemError
from workmem_dist.model.stored import Presence
from workmem_dist.store.keys import CLUSTER_PARTITIONS, FORMAT, Keys, Partition, TaskKeys
from workmem_dist.store.transport.server import Server

PAGE = 500


class Outdated(Conflict):
    """A fact is not at the version that a write expected."""


class Lane:
    """A series of numbered calls, one at a time. Redis keeps the reply to the latest."""

    def __init__(self) -> None:
        self.id = secrets.token_urlsafe(9)
        self.sequence = 0


class Namespace:
    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.keys = Keys(name, CLUSTER_PARTITIONS if server.clustered else 1)
        self._lanes: list[Lane] = []

    def patient(self) -> "Namespace":
        return Namespace(self.server.patient(), self.name)

    async def agree_on_settings(self, long_term: str | None) -> None:
        """With no store named, whichever the namespace has will do."""
        if self.server.address.in_process:
            return  # There is nobody to disagree with, and the default store follows the current folder.
        ours = {"format": str(FORMAT), "partitions": str(len(self.keys.partitions))}
        ours |= {"long_term": long_term} if long_term else {}
        theirs = pairs(await self.server.run("open", [self.keys.settings], ours, durable=False))
        advice = {
            "format": "use the release of workmem-dist that wrote it",
            "partitions": "a namespace cannot move between a single server and a cluster",
            "long_term": "pass that store as long_term= or WORKMEM_LONG_TERM",
        }
        for setting, value in ours.items():
            if theirs[setting] != value:
                raise Conflict(
                    f"namespace {self.name!r} has {setting} {theirs[setting]!r}, but this process has {value!r}: "
                    + advice[setting]
                )

    async def rebind(self, long_term: str) -> None:
        await self.server.call(self.keys.settings, "HSET", self.keys.settings, "long_term", long_term, writes=True)

    async def run(
        self, script: str, partition: Partition, tasks: Sequence[TaskKeys], args: dict[str, Any], *payloads: str
    ) -> Any:
        keys = partition.keys.copy()
        for task in tasks:
            keys += task.keys
        args["tasks"], args["clustered"] = [task.handle for task in tasks], self.server.clustered
        # Heartbeats and bare claims are made again if they are lost; whatever follows a claim waits for it too.
        durable = script not in ("beat", "poll") and args.get("reports") != []
        return await self.server.run(script, keys, args, *payloads, durable=durable)

    async def run_once(self, script: str, partition: Partition, tasks: Sequence[TaskKeys], args: dict[str, Any]) -> Any:
        """Runs a script that keeps a receipt, adding the lane and sequence to `args`."""
        lane = self._lanes.pop() if self._lanes else Lane()
        lane.sequence += 1
        args["lane"], args["sequence"] = lane.id, lane.sequence
        try:
            return await self.run(script, partition, tasks, args)
        finally:
            self._lanes.append(lane)

    async def write(self, script: str, task: TaskKeys, **args: Any) -> dict[str, Any]:
        """An argument that is None is left out, for Lua to see nil."""
        given = {name: value for name, value in args.items() if value is not None}
        reply: dict[str, Any] = msgspec.json.decode(await self.run_once(script, task.partition, [task], given))
        if "refused" in reply:
            raise _refusal(reply, task.id, args.get("step"))
        return reply

    async def find(self, task_id: str) -> TaskKeys:
        partition = self.keys.partition_of(task_id)
        key = partition.key("tasks")
        handle = await self.server.call(key, "HGET", key, task_id)
        if handle is None:
            raise NotFound(f"there is no task {task_id!r} in namespace {self.name!r}")
        return TaskKeys(partition, handle)

    async def all_tasks(self) -> list[TaskKeys]:
        """Oldest first."""
        found: defaultdict[float, list[TaskKeys]] = defaultdict(list)
        for partition in self.keys.partitions:
            for handle, created in (await self.scan("ZSCAN", partition.key("created"))).items():
                found[float(created)].append(TaskKeys(partition, handle))
        return [task for created in sorted(found) for task in found[created]]

    async def scan(self, command: str, key: str, cursor: str | None = None) -> dict[str, str]:
        found: dict[str, str] = {}
        while cursor != "0":
            cursor, page = await self.server.call(key, command, key, cursor or 0, "COUNT", PAGE)
            found |= pairs(page)
        return found

    async def leave(self, holder: str) -> None:
        for partition in self.keys.partitions:
            await self.run("beat", partition, [], {"holders": [], "leaving": [holder]})

    async def now(self, partition: Partition) -> int:
        """Milliseconds on the clock of the partition's server."""
        seconds, microseconds = await self.server.call(partition.keys[0], "TIME")
        return int(seconds) * 1000 + int(microseconds) // 1000

    async def holders(self, partition: Partition) -> dict[str, str]:
        """Everyone whose heartbeat has not run out, with their row in the roster if they have one."""
        return pairs(await self.run("roster", partition, [], {}))

    async def roster(self) -> list[Presence]:
        """The live workers and coordinators. Each beats in every partition, so the first knows them all."""
        roster = []
        for holder, row in (await self.holders(self.keys.partitions[0])).items():
            if not row:
                continue
            seen_at, _, info = row.partition(" ")
            roster.append(
                msgspec.structs.replace(msgspec.json.decode(info, type=Presence), id=holder, seen_at=int(seen_at))
            )
        return sorted(roster, key=lambda presence: (presence.coordinator, presence.id))


def pairs(flat: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def gone(task_id: str) -> NotFound:
    return NotFound(f"task {task_id!r} was deleted")


def lost(task_id: str, step_id: str | None) -> LeaseLost:
    return LeaseLost(f"this attempt no longer holds step {step_id!r} of task {task_id!r}")


def _refusal(reply: dict[str, Any], task_id: str, step_id: str | None) -> WorkmemError:
    kind = reply["refused"]
    if kind in ("gone", "lost"):
        return gone(task_id) if kind == "gone" else lost(task_id, step_id)
    errors = {"outdated": Outdated, "conflict": Conflict, "invalid": InvalidValue, "missing": NotFound}
    return errors[kind](reply["message"])
