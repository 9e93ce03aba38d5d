"""Recall by meaning: records' embeddings in pgvector, and the fusion of their ranking with that by words."""

import inspect
import json
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import SupportsFloat

import anyio

from workmem_dist.errors import InvalidValue, Unavailable
from workmem_dist.longterm.entries import to_records
from workmem_dist.longterm.postgres_database import Database
from workmem_dist.longterm.postgres_schema import FIND_PGVECTOR, Db, make_vector_tables, rows
from workmem_dist.longterm.ranking import Hit
from workmem_dist.model.records import Record
from workmem_dist.model.values import clean_text, encode

Vectors = Iterable[Iterable[SupportsFloat]]
Embed = Callable[[list[str]], Vectors | Awaitable[Vectors]]

EMBED_SECONDS = 120
# How many records that others left unembedded one call takes on.
BACKLOG = 256
_BATCH = 64
_MAX_CHARACTERS = 4000
_MAX_DIMENSIONS = 16_000
# What a cosine similarity of 1 adds to a score by words, of which the best is 1.
_MEANING = 0.75
_ABOUT_AS_NEAR = 0.8

_WAITING = """
    SELECT number, body FROM workmem.records WHERE number IN (
        SELECT number FROM workmem.unembedded WHERE scope = ANY(%s::bigint[]) ORDER BY number DESC LIMIT %s
    )
"""
# A record that is being erased is passed over, and cannot be erased between the check and the insert.
_STORE = """
    WITH kept AS (
        SELECT number FROM workmem.records WHERE number = %s FOR KEY SHARE SKIP LOCKED
    ), taken AS (
        DELETE FROM workmem.unembedded WHERE number = (SELECT number FROM kept) RETURNING number, scope
    )
    INSERT INTO workmem.embeddings SELECT number, scope, %s::vector FROM taken
"""
# Exact, over the given scopes alone: an approximate index filters after it picks, which starves a small scope.
_NEAREST = """
    SELECT number FROM workmem.embeddings WHERE scope = ANY(%s::bigint[]) ORDER BY embedding <#> %s::vector LIMIT %s
"""
_SIMILARITIES = "SELECT number, -(embedding <#> %s::vector) FROM workmem.embeddings WHERE number = ANY(%s::bigint[])"


class Embeddings:
    """`embed` is never called inside a transaction, so a slow model holds no lock."""

    def __init__(self, database: Database, namespace: str, embed: Embed) -> None:
        self._database = database
        self._namespace = namespace
        self._embed = embed
        self._size: int | None = None

    async def prepare(self) -> None:
        """Raises, before anything is written, if this function's vectors cannot be kept."""
        if self._size is None:
            await self.vectors(["dimensions"])

    async def vectors(self, texts: list[str]) -> list[str]:
        """Of unit length, in pgvector's text form."""
        vectors = _unit_vectors(await self._call([clean_text(text[:_MAX_CHARACTERS]) for text in texts]), len(texts))
        if self._size is None:
            async with self._database.transaction() as db:
                await make_vector_tables(db)
                [(size,)] = await rows(
                    db,
                    "INSERT INTO workmem.dimensions AS kept VALUES (%s, %s)"
                    " ON CONFLICT (namespace) DO UPDATE SET size = kept.size RETURNING size",
                    [self._namespace, len(vectors[0])],
                )
        else:
            size = self._size
        for vector in vectors:
            if len(vector) != size:
                raise InvalidValue(f"embed gave {len(vector)} dimensions, and this namespace's vectors have {size}")
        self._size = size
        return [json.dumps(vector) for vector in vectors]

    async def catch_up(self, scopes: list[int], most: int) -> None:
        """Embeds about `most` of the records that have no vector yet, newest first."""
        for _ in range(0, most, _BATCH):
            async with self._database.transaction(read_only=True) as db:
                waiting = dict(await rows(db, _WAITING, [scopes, _BATCH]))
            if not waiting:
                return
            vectors = await self.vectors([_text(record) for record in to_records(list(waiting.values()))])
            async with self._database.transaction() as db:
                await db.execute(FIND_PGVECTOR)
                await db.cursor().executemany(_STORE, sorted(zip(waiting, vectors, strict=True)))
            if len(waiting) < _BATCH:
                return

    async def _call(self, texts: list[str]) -> Vectors:
        try:
            with anyio.fail_after(EMBED_SECONDS):
                # An async function only makes its coroutine in the thread.
                result = await anyio.to_thread.run_sync(self._embed, texts, abandon_on_cancel=True)
                return await result if inspect.isawaitable(result) else result
        except Exception as error:
            raise Unavailable(f"the long-term store's embed function failed: {error!r}") from error


async def nearest(db: Db, vector: str, scopes: list[int], size: int) -> list[int]:
    await db.execute(FIND_PGVECTOR)
    return [number for (number,) in await rows(db, _NEAREST, [scopes, vector, size])]


async def similarities(db: Db, vector: str, numbers: list[int]) -> dict[int, float]:
    """The cosine similarity of these records, where it is above 0."""
    await db.execute(FIND_PGVECTOR)
    return {number: cosine for number, cosine in await rows(db, _SIMILARITIES, [vector, numbers]) if cosine > 0}


def fuse(hits: Sequence[Hit], nearness: dict[int, float], min_similarity: float) -> list[Hit]:
    """Adds `nearness` to the hits' scores. Ranks would not do: they hide how far a clear match by words leads.

    A hit that only its meaning found gets a term of its own. Newer records of its key that are about as near
    share that term, so that `choose` lets them take its place.
    """
    best = max((hit.score for hit in hits), default=0) or 1
    wordless = [hit for hit in hits if not hit.matched and hit.number in nearness]

    def stands_for(hit: Hit) -> set[str]:
        return {
            f"~{older.number}"
            for older in wordless
            if (older.scope, older.key) == (hit.scope, hit.key)
            and (older.at, older.number) <= (hit.at, hit.number)
            and nearness.get(hit.number, 0) >= _ABOUT_AS_NEAR * nearness[older.number]
        }

    return [
        hit._replace(
            score=hit.score / best + _MEANING * nearness.get(hit.number, 0),
            matched=hit.matched | stands_for(hit),
            strong=hit.strong or nearness.get(hit.number, 0) >= min_similarity,
        )
        for hit in hits
    ]


def _text(record: Record) -> str:
    value = record.value if isinstance(record.value, str) else encode(record.value)
    return f"{record.key}: {value[:_MAX_CHARACTERS]}\n{record.goal or ''}".strip()


def _unit_vectors(result: Vectors, count: int) -> list[list[float]]:
    try:
        vectors = [[float(part) for part in vector] for vector in result]
    except (TypeError, ValueError, OverflowError):
        vectors = []
    if len(vectors) != count or not all(0 < len(vector) <= _MAX_DIMENSIONS for vector in vectors):
        raise InvalidValue(f"embed must return one vector of 1 to {_MAX_DIMENSIONS} numbers for each text")
    lengths = [math.hypot(*vector) or 1 for vector in vectors]
    if not all(map(math.isfinite, lengths)):
        raise InvalidValue("embed returned a vector with NaN or infinity")
    # pgvector keeps 32-bit floats, so further digits are wasted.
    return [[round(part / length, 9) for part in vector] for vector, length in zip(vectors, lengths, strict=True)]
