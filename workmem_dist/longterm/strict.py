"""Which matches are strong enough to enter a context unasked. The same for every store."""

from collections.abc import Iterable, Mapping, Sequence

from anyio import to_thread

from workmem_dist.longterm.protocol import LongTermStore
from workmem_dist.longterm.ranking import Hit, choose
from workmem_dist.model.records import Record
from workmem_dist.model.scoring import Query
from workmem_dist.model.terms import record_terms, text_terms
from workmem_dist.model.values import encode

# A strict search examines this many records beyond the limit.
_SPARE = 20


def to_read(hits: Iterable[Hit], limit: int, *, strict: bool) -> list[Hit]:
    """The best hits, with some to spare for those that `to_return` drops."""
    return choose(hits, limit + _SPARE if strict else limit)


def to_return(query: Query, found: Mapping[Hit, Record], limit: int, *, strict: bool) -> list[Record]:
    return [record for hit, record in found.items() if not strict or hit.strong or _in_key(query, record)][:limit]


async def search_strictly(store: LongTermStore, query: str, scopes: Sequence[str], limit: int) -> list[Record]:
    """For a store with a ranking of its own: its best records that share enough words, or one in their key."""
    found = await store.search(query, scopes, limit + _SPARE) if limit > 0 else []
    asked = Query(query)
    return await to_thread.run_sync(lambda: [record for record in found if _is_strong(asked, record)][:limit])


def _is_strong(query: Query, record: Record) -> bool:
    terms = set(record_terms(record.key, encode(record.value), record.goal))
    return _in_key(query, record) or sum(not terms.isdisjoint(forms) for forms in query.words) >= query.enough


def _in_key(query: Query, record: Record) -> bool:
    return not set(query.terms).isdisjoint(text_terms(record.key))
