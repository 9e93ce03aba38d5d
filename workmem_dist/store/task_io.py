"""Calls of the scripts on one task, for the rest of this package. Every read is bounded or goes in pages."""

import math
from collections.abc import AsyncIterator, Iterable
from typing import Any

import msgspec

from workmem_dist.errors import Conflict, InvalidValue, LeaseLost, NotFound, TaskFailed, WorkmemError
from workmem_dist.store.namespace import PAGE, Namespace, pairs
from workmem_dist.store.schema.keys import Index, Key, PartitionKey, TaskKeys
from workmem_dist.store.schema.requests import Credentials, Reply

# A command, the key that it reads and its other arguments.
Command = tuple[Any, ...]
MOST_SCANS = 4
VALUES_A_CALL = 64  # Each may have 16 KB.

_parse_reply = msgspec.json.Decoder(Reply).decode


class Outdated(Conflict):
    """What a write was worked out from has changed."""


class TaskIO:
    def __init__(self, namespace: Namespace, keys: TaskKeys) -> None:
        self.namespace = namespace
        self.keys = keys
        self.id = keys.id
        self.is_broken = False  # as of the last read

    async def write(
        self, script: str, *payloads: str, by: Credentials | None = None, droppable: bool = False, **args: Any
    ) -> Reply:
        """Runs a script on a lane, so that it is safe to repeat. Lua sees nil for an argument that is None."""
        given = {name: value for name, value in args.items() if value is not None}
        if by:
            given["step"], given["token"] = by
        while True:
            reply = _parse_reply(
                await self.namespace.run_once(
                    script, self.keys.partition, [self.keys], given, *payloads, droppable=droppable
                )
            )
            if not reply.refused:
                return reply
            if reply.refused != "busy":
                raise self._refusal(reply, given.get("step"))

    async def run(self, script: str, **args: Any) -> Reply:
        """Runs a script that is safe to repeat by itself."""
        return _parse_reply(await self.namespace.run(script, self.keys.partition, [self.keys], args))

    async def finish_jobs(self, reply: Reply) -> Reply:
        """Works off the jobs that a write left. If this process dies, any worker or coordinator goes on."""
        pending = reply.pending
        while pending:
            pending = (await self.run("run_jobs")).pending
        return reply

    async def query(self, script: str, **args: Any) -> Any:
        """Runs a script that only reads; see lua/lib/queries.lua."""
        keys, args["tasks"] = [self.keys.partition.key(PartitionKey.tasks), *self.keys.keys], [self.keys.handle]
        while True:
            condition, *rest = await self.namespace.server.run(script, keys, args)
            if condition == "gone":
                raise gone(self.id)
            if condition == "busy":
                await self.run("run_jobs")
            elif condition != "damaged":
                self.is_broken = condition == "broken"
                return rest[0]
            elif rest:
                raise await self.fail(rest[0])
            else:
                await self.finish_jobs(await self.run("fail_task"))

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Fails the task if the block met data of it that cannot be read."""
        if isinstance(error, msgspec.MsgspecError):
            raise await self.fail_for(error) from None

    async def fail_for(self, error: msgspec.MsgspecError) -> TaskFailed:
        return await self.fail(f"something that it stored cannot be read: {error}")

    async def read(self, *commands: Command) -> list[Any]:
        """Runs commands as of one moment. Only the state and the events can be read during a large commit."""
        while_busy = all(command[1] in (Key.task, Key.events) for command in commands)
        return list(await self.query("read", reads=commands, while_busy=while_busy))

    async def field(self, key: Key, field: str) -> str | None:
        found: str | None = (await self.read(("HGET", key, field)))[0]
        return found

    async def fields(self, key: Key, fields: Iterable[str]) -> dict[str, str]:
        """Those of the fields that a hash has, in the order asked for."""
        return (await self.fields_of({key: fields}))[key]

    async def fields_of(self, wanted: dict[Key, Iterable[str]]) -> dict[Key, dict[str, str]]:
        """The same for several hashes: as of one moment, or if they are too much for one call, one after the other."""
        left = {key: list(dict.fromkeys(fields)) for key, fields in wanted.items()}
        found: dict[Key, dict[str, str]] = {key: {} for key in wanted}
        done = dict.fromkeys(wanted, 0)
        while asked := _next_pages(left, done):
            replies = await self.read(*(("HMGET", key, *fields) for key, fields in asked.items()))
            for (key, fields), values in zip(asked.items(), replies, strict=True):
                found[key] |= {field: value for field, value in zip(fields, values, strict=False) if value is not None}
                done[key] += len(values)
                if done[key] < len(left[key]):
                    break
        return found

    async def scan(
        self, key: Key, *, sorted_set: bool = False, count: int = VALUES_A_CALL
    ) -> AsyncIterator[dict[str, str]]:
        """A hash or a sorted set in pages, each field once. Pages of small values grow.

        After a restart or a failover a cursor passes fields by, so a scan that comes out short is made again.
        """
        command, measure = ("ZSCAN", "ZCARD") if sorted_set else ("HSCAN", "HLEN")
        seen: set[str] = set()
        for _ in range(MOST_SCANS):
            cursor, fewest = None, math.inf
            while cursor != "0":
                (cursor, page), size = await self.read((command, key, cursor or "0", "COUNT", count), (measure, key))
                new = {field: value for field, value in pairs(page).items() if field not in seen}
                seen.update(new)
                yield new
                fewest, count = min(fewest, size), PAGE if sum(map(len, page)) < 500 * count else VALUES_A_CALL
            if len(seen) >= fewest:
                return

    async def whole(self, key: Key, *, sorted_set: bool = False) -> dict[str, str]:
        return {field: value async for page in self.scan(key, sorted_set=sorted_set) for field, value in page.items()}

    async def rest_of(self, key: Key, first_scan: list[Any]) -> dict[str, str]:
        """A whole hash, given the reply to a scan from its start."""
        cursor, page = first_scan
        return pairs(page) if cursor == "0" else await self.whole(key)

    async def links(self, index: Index, *names: str) -> list[list[str]]:
        """The rest of each link that starts with these names."""
        start = "\t".join([index, *names])
        found = await self.between(Key.links, f"[{start}\t", f"({start}\n", PAGE)
        return [link[len(start) + 1 :].split("\t") for link in found]

    async def between(self, key: Key, start: str, end: str, count: int = VALUES_A_CALL) -> list[str]:
        found: list[str] = []
        while True:
            (page,) = await self.read(
                ("ZRANGE", key, f"({found[-1]}" if found else start, end, "BYLEX", "LIMIT", 0, count)
            )
            found += page
            if len(page) < count:
                return found
            count = PAGE if sum(map(len, page)) < 500 * count else VALUES_A_CALL

    def broken(self, reason: str) -> TaskFailed:
        return TaskFailed(f"task {self.id!r} has failed for good: {reason}")

    async def fail(self, reason: str) -> TaskFailed:
        await self.finish_jobs(await self.run("fail_task", reason=reason[:400]))
        return self.broken(reason)

    def _refusal(self, reply: Reply, step_id: str | None) -> WorkmemError:
        if reply.refused in ("gone", "lost"):
            return gone(self.id) if reply.refused == "gone" else lost(self.id, step_id)
        return _REFUSALS[str(reply.refused)](reply.message)


_REFUSALS: dict[str, type[WorkmemError]] = {
    "outdated": Outdated,
    "conflict": Conflict,
    "invalid": InvalidValue,
    "missing": NotFound,
    "broken": TaskFailed,
}


def _next_pages(fields: dict[Key, list[str]], done: dict[Key, int]) -> dict[Key, list[str]]:
    asked = {}
    for key, at in done.items():
        if page := fields[key][at : at + PAGE]:
            asked[key] = page
            if at + PAGE < len(fields[key]):
                break
    return asked


def links_under(index: Index, *names: str, limit: int, backwards: bool = False) -> Command:
    start = "\t".join([index, *names])
    ends = (f"({start}\n", f"[{start}\t", "BYLEX", "REV") if backwards else (f"[{start}\t", f"({start}\n", "BYLEX")
    return ("ZRANGE", Key.links, *ends, "LIMIT", 0, limit)


def gone(task_id: str) -> NotFound:
    return NotFound(f"task {task_id!r} was deleted")


def lost(task_id: str, step_id: str | None) -> LeaseLost:
    return LeaseLost(f"this attempt no longer holds step {step_id!r} of task {task_id!r}")
