"""Moves long-term memory in Redis from format 1 to format 2.

A scope moves to keys named by its digest, which are in another cluster slot. So its old keys are first set aside,
with guards in their place, and then copied. Each write of the copy may be repeated, and all are refused once the
scope is marked as migrated. Hence any number of processes may run this, and be killed, at any point.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from workmem_dist.store.long_term.entry import promotion_digest, terms_of
from workmem_dist.store.long_term.keys import FORMAT_1_KEYS, GUARDS, ScopeKey, format_1_prefix
from workmem_dist.store.long_term.rows import Summary, Version, record_arguments, sortable_at
from workmem_dist.store.long_term.scope import Scope
from workmem_dist.store.long_term.scopes import Scopes, members
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.server import Server

_ASIDE = "aside:"
_SCAN = 500
_RECORDS_A_REPORT = 1000

Write = Sequence[str | int]


async def migrate_long_term(server: Server, keys: Keys, progress: Callable[[str], None]) -> None:
    """No process may use format 2 of this namespace until one call has returned."""
    old_list = f"{keys.prefix}long-term:scopes"
    to_do = f"{keys.prefix}long-term:to-do:{{{old_list}}}"  # The tag puts it in the old list's slot.
    # An older process touches the list before and after it adds, so from here on none of its adds is acknowledged.
    await _set_aside(server, {old_list: to_do}, [old_list])

    # The list lacks scopes that have only ids and fences left.
    start, receipts = f"{keys.prefix}long-term:{{", []
    async for page in _scan(server, f"{start}*"):
        receipts += [key for key in page if key.endswith(":receipts")]
        found = {bytes.fromhex(key.removeprefix(start).partition("}")[0]).decode() for key in page}
        await server.call(to_do, "SADD", to_do, *found, writes=True)
    names = sorted(await members(server, to_do))
    for name in names:
        old = format_1_prefix(keys.prefix, name)
        moves = {old + key: old + _ASIDE + key for key in FORMAT_1_KEYS}
        await _set_aside(server, moves, [old + key for key in GUARDS])
    for receipt in receipts:
        await server.call(receipt, "UNLINK", receipt)

    scopes = Scopes(server, keys)
    for place, name in enumerate(names, 1):
        aside = format_1_prefix(keys.prefix, name) + _ASIDE
        report = f"long-term memory: scope {place:,} of {len(names):,}"
        async for count in _Copy(Scope(server, aside, []), scopes.named(name)).run():
            if count % _RECORDS_A_REPORT == 0:
                progress(f"{report}, {count:,} records")
        await scopes.relist(name)
        await server.call(aside, "UNLINK", *(aside + key for key in FORMAT_1_KEYS), writes=True)
        await server.call(to_do, "SREM", to_do, name, writes=True)
        progress(report)


async def _set_aside(server: Server, moves: dict[str, str], guards: list[str]) -> None:
    await server.run("long_term_set_aside", [*moves.values(), *moves], {"moves": moves, "guards": guards})


async def _scan(server: Server, pattern: str) -> AsyncIterator[list[str]]:
    """The matching keys of every primary. A call is routed by a key, so each is reached through any key of its own."""
    unseen = set(await server.routes.primaries())
    for route in map(str, itertools.count()):
        if (node := await server.routes.node_for(route)) in unseen:
            async for page in server.scan(route, "SCAN", "MATCH", pattern, "COUNT", _SCAN):
                if page:
                    yield page
            unseen = (unseen - {node}) & set(await server.routes.primaries())
        if not unseen:
            return


class _Overtaken(Exception):
    """Another process has finished this scope."""


class _Copy:
    """What the new keys already hold says where to go on from."""

    def __init__(self, old: Scope, new: Scope) -> None:
        self._old = old
        self._new = new

    async def run(self) -> AsyncIterator[int]:
        """Yields the number of records that it has copied, after each."""
        if await self._new.was_migrated():
            return
        try:
            counter = itertools.count(1)
            async for version, summary in self._old.versions(await self._last(ScopeKey.VERSIONS)):
                await self._copy_record(version, summary)
                yield next(counter)
            async for page in self._old.pages(ScopeKey.VOUCHERS, await self._last(ScopeKey.VOUCHERS)):
                await self._write([("ZADD", ScopeKey.VOUCHERS, 0, member) for member in page])
            async for page in self._old.pages(ScopeKey.ORIGINS, await self._last(ScopeKey.ORIGINS)):
                await self._write([write for member in page for write in await self._origin_writes(member)])
            await self._copy_unordered(ScopeKey.IDS, "SCARD", "SSCAN", "SADD")
            await self._copy_unordered(ScopeKey.STANDING, "SCARD", "SSCAN", "SADD")
            await self._copy_unordered(ScopeKey.FENCES, "HLEN", "HSCAN", "HSET")
            last = await self._old.call("HGET", ScopeKey.TOTALS, "last")
            numbering = [("HSET", ScopeKey.TOTALS, "last", last)] if last else []
            await self._write([*numbering, ("SET", ScopeKey.MIGRATED, 1)])
        except _Overtaken:
            return

    async def _last(self, name: ScopeKey) -> str | None:
        return next(iter(await self._new.call("ZRANGE", name, -1, -1)), None)

    async def _copy_record(self, version: Version, summary: Summary) -> None:
        if not (parts := await self._old.read_parts(summary.body)):
            return
        for part, text in enumerate(parts[1:], 1):
            await self._write([], text, part=summary.body.field(part))
        terms = await asyncio.to_thread(terms_of, "".join(parts))
        record = record_arguments(version.key, version.at, version.value, summary.body, terms)
        await self._write([], parts[0], record=record, number=version.number)

    async def _origin_writes(self, member: str) -> list[Write]:
        handle, _epoch, number, _id = member.split(" ")
        if not (packed := await self._old.call("HGET", ScopeKey.RECORDS, number)):
            return []
        summary = Summary.parse(packed)
        start = f"({summary.key} {sortable_at(summary.at)} {number}"
        versions = map(Version.parse, await self._old.call("ZRANGEBYLEX", ScopeKey.VERSIONS, start, f"{start}~"))
        promotions = [("HSET", ScopeKey.PROMOTIONS, promotion_digest(handle, v.key, v.value), 0) for v in versions]
        return [("ZADD", ScopeKey.ORIGINS, 0, member), *promotions]

    async def _copy_unordered(self, name: ScopeKey, size: str, scan: str, add: str) -> None:
        """A cursor means nothing after a failover, so the sizes say when all is there."""
        cursor = "0"
        while await self._new.call(size, name) < await self._old.call(size, name):
            cursor, page = await self._old.call(scan, name, cursor, "COUNT", _SCAN)
            await self._write([(add, name, *page[at : at + _SCAN]) for at in range(0, len(page), _SCAN)])

    async def _write(self, writes: Sequence[Write], *text: str, **arguments: Any) -> None:
        if not await self._new.run("long_term_copy", {"writes": writes, **arguments}, *text):
            raise _Overtaken
