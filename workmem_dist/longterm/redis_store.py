"""Long-term memory in the same Redis, without modules."""

import heapq
from collections.abc import AsyncIterator, Mapping, Sequence

from anyio import to_thread

from workmem_dist.longterm import redis_index
from workmem_dist.longterm.entries import to_entries, to_records
from workmem_dist.longterm.protocol import Origin
from workmem_dist.longterm.ranking import SPARE_HITS, Hit, choose
from workmem_dist.longterm.strict import search_strictly
from workmem_dist.model.records import Record
from workmem_dist.model.terms import query_terms
from workmem_dist.store.long_term.rows import Body
from workmem_dist.store.long_term.scopes import Scopes
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.server import Server


class RedisStore:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._scopes = Scopes(server, keys)

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        entries = await to_thread.run_sync(to_entries, records, origin)
        names = {entry.scope for entry in entries}
        for name in names:
            await self._scopes.enlist(name)
        for entry in entries:
            await self._scopes.named(entry.scope).add(entry)
        for name in names:
            await self._scopes.relist(name)

    async def supersede(self, scope: str, origin: Origin) -> None:
        await self._scopes.named(scope).supersede(origin.handle, origin.epoch)
        await self._scopes.relist(scope)

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        if strict:
            return await search_strictly(self, query, scopes, limit)
        terms = query_terms(query)
        if not terms or limit < 1:
            return []
        searched = {name: self._scopes.named(name) for name in scopes}
        censuses = [await scope.census(terms) for scope in searched.values()]
        rarity, mean_length = redis_index.weigh(censuses)
        hits: dict[Hit, Body] = {}
        for (name, scope), census in zip(searched.items(), censuses, strict=True):
            scores = await redis_index.score_records(scope, census, rarity, mean_length)
            hits |= await self._shortlist(name, scores, frozenset(terms), limit + SPARE_HITS)
        bodies = [await searched[hit.scope].read(hits[hit]) for hit in choose(hits, limit)]
        return await to_thread.run_sync(to_records, [body for body in bodies if body])

    async def forget(self, scope: str, key: str | None = None) -> int:
        erased = await self._scopes.named(scope).forget(key)
        await self._scopes.relist(scope)
        return erased

    async def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        for one in await self._scopes.listed() if scope is None else [self._scopes.named(scope)]:
            async for _, summary in one.versions():
                if text := await one.read(summary.body):
                    yield to_records([text])[0]

    async def close(self) -> None:
        """The connections belong to the server."""

    async def _shortlist(
        self, scope: str, scores: Mapping[str, float], terms: frozenset[str], size: int
    ) -> dict[Hit, Body]:
        """The best records and the newest of their keys."""
        best = heapq.nlargest(size, scores, key=lambda number: (scores[number], number))
        return {
            Hit(scope, row.key, row.at, int(number), scores.get(number, 0), terms.intersection(row.terms)): row.body
            for number, row in (await self._scopes.named(scope).with_newest(best)).items()
        }
