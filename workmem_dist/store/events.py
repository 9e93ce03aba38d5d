"""Reads a task's event stream, and the partitions' monitor streams as one."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from workmem_dist.errors import InvalidValue, NotFound
from workmem_dist.model.records import Event
from workmem_dist.model.stored import moment
from workmem_dist.store.namespace import PAGE, Namespace, pairs
from workmem_dist.store.task_store import TaskStore, parse_task

BLOCK_SECONDS = 1
CLUSTER_POLL_SECONDS = 0.25


async def task_events(task: TaskStore, after: str | None, follow: bool) -> AsyncIterator[Event]:
    (cursor,) = _parse_cursor(after, 1)
    await task.state()
    while True:
        try:
            state, entries = await task.read(
                ("HGET", "task", "state"), ("XRANGE", "events", f"({cursor}", "+", "COUNT", PAGE)
            )
        except NotFound:
            return
        for cursor, fields in entries:
            yield _event(cursor, cursor, fields, task.id)
        if len(entries) < PAGE:
            if not follow or parse_task(state).ended_at:
                return
            await _wait_for_entry(task.namespace, task.keys.key("events"), cursor)


async def monitor_events(namespace: Namespace, after: str | None, follow: bool) -> AsyncIterator[Event]:
    """An event's id holds the place reached in every partition."""
    streams = [partition.key("monitor") for partition in namespace.keys.partitions]
    cursors = _parse_cursor(after, len(streams))
    while True:
        reads = (
            namespace.server.call(stream, "XRANGE", stream, f"({cursor}", "+", "COUNT", PAGE)
            for stream, cursor in zip(streams, cursors, strict=True)
        )
        batches = await asyncio.gather(*reads)
        # Past the end of a full page, that partition may hold earlier events than the others have shown.
        horizon = min((_order(batch[-1][0]) for batch in batches if len(batch) == PAGE), default=None)
        merged = sorted((_order(at), number, at, row) for number, batch in enumerate(batches) for at, row in batch)
        for order, number, entry_id, fields in merged:
            if horizon and order > horizon:
                break
            cursors[number] = entry_id
            yield _event(",".join(cursors), entry_id, fields, "")
        if horizon:
            continue
        if not follow:
            return
        if len(streams) == 1:
            await _wait_for_entry(namespace, streams[0], cursors[0])
        else:
            await asyncio.sleep(CLUSTER_POLL_SECONDS)


async def _wait_for_entry(namespace: Namespace, stream: str, cursor: str) -> None:
    command = ("XREAD", "COUNT", 1, "BLOCK", BLOCK_SECONDS * 1000, "STREAMS", stream, cursor)
    await namespace.server.call(stream, *command, blocks=BLOCK_SECONDS)


def _parse_cursor(after: str | None, streams: int) -> list[str]:
    cursors = ["0-0"] * streams if after is None else str(after).split(",")
    if len(cursors) != streams or not all(re.fullmatch(r"\d{1,19}(-\d{1,19})?", cursor) for cursor in cursors):
        raise InvalidValue(f"after must be the id of an earlier event from the same source, not {after!r:.60}")
    return cursors


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


def _event(cursor: str, entry_id: str, fields: list[Any], task_id: str) -> Event:
    data = pairs(fields)
    at = moment(_order(entry_id)[0])
    return Event(cursor, data.pop("type"), data.pop("task", task_id), data.pop("step", None) or None, at, data)
