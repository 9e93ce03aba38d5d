"""Long-term memory in the same Redis, without modules. lua/long_term_add.lua says what each key holds."""

import heapq
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from anyio import to_thread

from workmem_dist.longterm import redis_index
from workmem_dist.longterm.entries import Entry, digest, to_entries, to_records
from workmem_dist.longterm.protocol import Origin
from workmem_dist.longterm.ranking import SPARE_HITS, Hit, choose
from workmem_dist.longterm.strict import search_strictly
from workmem_dist.model.records import Record
from workmem_dist.model.terms import query_terms
from workmem_dist.store.keys import Keys
from workmem_dist.store.namespace import Lane
from workmem_dist.store.transport.server import Server

_SCOPE_KEYS = ("totals", "ids", "records", "bodies", "versions", "origins", "index", "vouchers", "fences", "standing")
# A body travels in parts and a shortlist in batches, so that no call holds Redis for long.
_PART_CHARACTERS = 2**18
_SHORTLIST_BATCH = _EXPORT_PAGE = 32


class RedisStore:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._server = server
        self._keys = keys
        self._scopes = f"{keys.prefix}long-term:scopes"
        self._lanes: list[Lane] = []

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        entries = await to_thread.run_sync(to_entries, records, origin)
        scopes = {entry.scope for entry in entries}
        for scope in scopes:
            await self._server.call(self._scopes, "SADD", self._scopes, scope, writes=True)
        for entry in entries:
            while not await self._add(entry):
                pass
        for scope in scopes:
            await self._relist(scope)

    async def supersede(self, scope: str, origin: Origin) -> None:
        arguments = {"handle": digest(origin.handle), "epoch": f"{origin.epoch:012}"}
        while await self._server.run("long_term_supersede", self._keys_of(scope), arguments):
            pass

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        if strict:
            return await search_strictly(self, query, scopes, limit)
        terms = query_terms(query)
        if not terms or limit < 1:
            return []
        prefixes = {scope: self._keys.long_term(scope) for scope in scopes}
        censuses = [await redis_index.take_census(self._server, prefix, terms) for prefix in prefixes.values()]
        rarity, mean_length = redis_index.weigh(censuses)
        places: dict[Hit, tuple[str, int]] = {}
        for (scope, prefix), census in zip(prefixes.items(), censuses, strict=True):
            scores = await redis_index.score_records(self._server, prefix, census, rarity, mean_length)
            places |= await self._shortlist(scope, scores, frozenset(terms), limit + SPARE_HITS)
        bodies = [await self._read(hit.scope, *places[hit]) for hit in choose(places, limit)]
        return await to_thread.run_sync(to_records, [body for body in bodies if body])

    async def forget(self, scope: str, key: str | None = None) -> int:
        arguments = {} if key is None else {"key": digest(key)}
        total, more = 0, True
        while more:
            erased, more = await self._run_once("long_term_forget", scope, arguments)
            total += erased
        await self._relist(scope)
        return total

    async def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        for name in await self._listed_scopes() if scope is None else [scope]:
            prefix, after = self._keys.long_term(name), "-"
            versions, records = prefix + "versions", prefix + "records"
            while page := await self._server.call(
                versions, "ZRANGEBYLEX", versions, after, "+", "LIMIT", 0, _EXPORT_PAGE
            ):
                after = f"({page[-1]}"
                numbers = [version.split(" ")[2] for version in page]
                for summary in filter(None, await self._server.call(records, "HMGET", records, *numbers)):
                    _key, _at, body, parts, _rest = summary.split(" ", 4)
                    if text := await self._read(name, body, int(parts)):
                        yield to_records([text])[0]

    async def close(self) -> None:
        """The connections belong to the server."""

    def _keys_of(self, scope: str) -> list[str]:
        return [self._keys.long_term(scope) + key for key in _SCOPE_KEYS]

    async def _run_once(self, script: str, scope: str, arguments: Mapping[str, Any], *payloads: str) -> Any:
        lane = self._lanes.pop() if self._lanes else Lane()
        lane.sequence += 1
        keys = [*self._keys_of(scope), f"{self._keys.long_term(scope)}{lane.id}:receipts"]
        try:
            return await self._server.run(script, keys, {**arguments, "sequence": lane.sequence}, *payloads)
        finally:
            self._lanes.append(lane)

    async def _listed_scopes(self) -> list[str]:
        scopes, cursor = set(), None
        while cursor != "0":
            cursor, page = await self._server.call(self._scopes, "SSCAN", self._scopes, cursor or 0, "COUNT", 500)
            scopes.update(page)
        return sorted(scopes)

    async def _relist(self, scope: str) -> None:
        """The list is in another cluster slot than the scope, so a removal looks again for a racing add."""
        records = self._keys.long_term(scope) + "records"
        if not await self._server.call(records, "EXISTS", records):
            await self._server.call(self._scopes, "SREM", self._scopes, scope)
            if not await self._server.call(records, "EXISTS", records):
                return
        await self._server.call(self._scopes, "SADD", self._scopes, scope, writes=True)

    async def _add(self, entry: Entry) -> bool:
        """False if a `forget` took the parts before they were published."""
        prefix = self._keys.long_term(entry.scope)
        bodies, name = prefix + "bodies", digest(entry.id + entry.body)
        starts = range(0, len(entry.body), _PART_CHARACTERS)
        for part, start in enumerate(starts[1:], 1):
            text = entry.body[start : start + _PART_CHARACTERS]
            await self._server.call(bodies, "HSET", bodies, f"{name}:{part}", text)
        arguments = {
            "id": entry.id,
            "key": entry.key,
            "handle": entry.handle,
            "epoch": f"{entry.epoch:012}",
            "at": f"{entry.at:018}",
            "value": entry.value,
            "body": name,
            "parts": len(starts),
            "length": len(entry.terms),
            "postings": redis_index.postings(entry.terms),
        }
        return bool(await self._run_once("long_term_add", entry.scope, arguments, entry.body[:_PART_CHARACTERS]))

    async def _shortlist(
        self, scope: str, scores: Mapping[str, float], terms: frozenset[str], size: int
    ) -> dict[Hit, tuple[str, int]]:
        """The best records and the newest of their keys, each with its body's name and number of parts."""
        prefix = self._keys.long_term(scope)
        best = heapq.nlargest(size, scores, key=lambda number: (scores[number], number))
        places = {}
        for start in range(0, len(best), _SHORTLIST_BATCH):
            batch = best[start : start + _SHORTLIST_BATCH]
            for row in await self._server.run("long_term_shortlist", [prefix + "records", prefix + "versions"], batch):
                number, key, at, body, parts, _length, *held = row.split(" ")
                hit = Hit(scope, key, int(at), int(number), scores.get(number, 0), terms.intersection(held))
                places[hit] = (body, int(parts))
        return places

    async def _read(self, scope: str, name: str, parts: int) -> str | None:
        """None if the record was deleted meanwhile."""
        bodies = self._keys.long_term(scope) + "bodies"
        read = [await self._server.call(bodies, "HGET", bodies, f"{name}:{part}") for part in range(parts)]
        return None if None in read else "".join(read)
