"""Long-term memory in PostgreSQL, which any number of namespaces and processes may share."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from anyio import to_thread

from workmem_dist.errors import InvalidValue
from workmem_dist.longterm.entries import to_entries, to_records
from workmem_dist.longterm.postgres_database import Database, database_name
from workmem_dist.longterm.postgres_schema import Db, rows
from workmem_dist.longterm.postgres_search import find_hits
from workmem_dist.longterm.postgres_vectors import BACKLOG, Embed, Embeddings, fuse, nearest, similarities
from workmem_dist.longterm.postgres_writes import BATCH, forget_some, insert, lock_scope, withdraw
from workmem_dist.longterm.protocol import LongTermStore, Origin
from workmem_dist.longterm.ranking import Hit, shortlist_size
from workmem_dist.longterm.strict import to_read, to_return
from workmem_dist.model.records import Record
from workmem_dist.model.scoring import Query
from workmem_dist.store.long_term.entry import digest

# Up to 200 records, ending with the one that passes a mebibyte.
_PAGE = """
    SELECT key, at, number, body FROM (
        SELECT *, sum(octet_length(body)) OVER (ORDER BY key, at, number) - octet_length(body) AS bytes_before FROM (
            SELECT key, at, number, body FROM workmem.records WHERE scope = %s AND (key, at, number) > (%s, %s, %s)
            ORDER BY key, at, number LIMIT 200
        ) AS following
    ) AS measured WHERE bytes_before < 1048576 ORDER BY key, at, number
"""


class PostgresStore:
    """A value for `long_term=`. With `embed`, recall finds records by meaning too, through pgvector.

    `embed`, sync or async, turns a list of texts into a vector each. A record enters a context by its meaning
    alone only if its cosine similarity to the query is at least `min_similarity`.
    """

    def __init__(self, url: str, *, embed: Embed | None = None, min_similarity: float = 0.5) -> None:
        if embed is not None and not callable(embed):
            raise InvalidValue("embed must be a function from a list of texts to their vectors")
        if not (isinstance(min_similarity, int | float) and 0 < min_similarity <= 1):
            raise InvalidValue("min_similarity must be above 0 and at most 1")
        self.name = database_name(url)
        self._url = url
        self._embed = embed
        self._min_similarity = min_similarity

    def bind(self, namespace: str) -> LongTermStore:
        database = Database(self._url, self.name)
        if self._embed is None:
            return _WordStore(database, namespace)
        return _HybridStore(database, namespace, Embeddings(database, namespace, self._embed), self._min_similarity)


class _WordStore:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        by_scope = defaultdict(list)
        for entry in await to_thread.run_sync(to_entries, records, origin):
            by_scope[entry.scope].append(entry)
        for scope, entries in by_scope.items():
            for start in range(0, len(entries), BATCH):
                async with self._database.transaction() as db:
                    await insert(db, await lock_scope(db, self._namespace, scope), entries[start : start + BATCH])

    async def supersede(self, scope: str, origin: Origin) -> None:
        async with self._database.transaction() as db:
            await withdraw(db, await lock_scope(db, self._namespace, scope), origin)

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        asked = Query(query)
        if not asked.terms or limit < 1:
            return []
        ids = await self._scope_ids(scopes)
        async with self._database.transaction(read_only=True) as db:
            return await _read(db, asked, await find_hits(db, ids, asked, shortlist_size(limit)), limit, strict=strict)

    async def forget(self, scope: str, key: str | None = None) -> int:
        total, more = 0, bool(await self._scope_ids([scope]))
        while more:
            async with self._database.transaction() as db:
                erased = await forget_some(db, await lock_scope(db, self._namespace, scope), key)
            total, more = total + erased, erased == BATCH
        return total

    async def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        for scope_id in await self._scope_ids(None if scope is None else [scope]):
            after = ("", 0, 0)
            while True:
                async with self._database.transaction(read_only=True) as db:
                    page = await rows(db, _PAGE, (scope_id, *after))
                if not page:
                    break
                after = page[-1][:3]
                for record in to_records([body for *_, body in page]):
                    yield record

    async def migrate(self, progress: Callable[[str], None]) -> None:
        """Brings the whole database to the current format. Every other call does so first."""
        await self._database.migrate(progress)

    async def close(self) -> None:
        await self._database.close()

    async def _scope_ids(self, scopes: Sequence[str] | None) -> list[int]:
        """None asks for all of the namespace's."""
        named, names = ("", []) if scopes is None else ("AND name = ANY(%s)", [[digest(scope) for scope in scopes]])
        select = f"SELECT id FROM workmem.scopes WHERE owner = %s {named} ORDER BY id"
        async with self._database.transaction(read_only=True) as db:
            return [id for (id,) in await rows(db, select, [self._namespace, *names])]


class _HybridStore(_WordStore):
    def __init__(self, database: Database, namespace: str, embeddings: Embeddings, min_similarity: float) -> None:
        super().__init__(database, namespace)
        self._embeddings = embeddings
        self._min_similarity = min_similarity

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        if records:
            await self._embeddings.prepare()
            await super().add(records, origin)
            ids = await self._scope_ids([*{record.scope for record in records.values()}])
            await self._embeddings.catch_up(ids, len(records) + BACKLOG)

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        asked = Query(query)
        if not asked.terms or limit < 1 or not (ids := await self._scope_ids(scopes)):
            return []
        [vector] = await self._embeddings.vectors([query])
        await self._embeddings.catch_up(ids, BACKLOG)
        size = shortlist_size(limit)
        async with self._database.transaction(read_only=True) as db:
            hits = await find_hits(db, ids, asked, size, await nearest(db, vector, ids, size))
            near = await similarities(db, vector, [hit.number for hit in hits])
            return await _read(db, asked, fuse(hits, near, self._min_similarity), limit, strict=strict)


async def _read(db: Db, query: Query, hits: list[Hit], limit: int, *, strict: bool) -> list[Record]:
    chosen = to_read(hits, limit, strict=strict)
    select = "SELECT number, body FROM workmem.records WHERE number = ANY(%s::bigint[])"
    bodies = dict(await rows(db, select, [[hit.number for hit in chosen]]))
    records = to_records([bodies[hit.number] for hit in chosen])
    return to_return(query, dict(zip(chosen, records, strict=True)), limit, strict=strict)
