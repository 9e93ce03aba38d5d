"""Which matches are strong enough to enter a context unasked. The same for every store."""

from collections.abc import Sequence

from anyio import to_thread

from workmem_dist.longterm.protocol import LongTermStore
from workmem_dist.longterm.ranking import SPARE_HITS
from workmem_dist.model.records import Record
from workmem_dist.model.terms import query_terms, record_terms, text_terms
from workmem_dist.model.values import encode

# In a query of up to this many terms, no term is incidental.
_SHORT_QUERY = 2


async def search_strictly(store: LongTermStore, query: str, scopes: Sequence[str], limit: int) -> list[Record]:
    """The best records that share two terms with the query, or one if their key has it or the query is short."""
    found = await store.search(query, scopes, limit + SPARE_HITS) if limit > 0 else []
    if not found:
        return []
    terms = frozenset(query_terms(query))
    return await to_thread.run_sync(lambda: [record for record in found if _is_strong(record, terms)][:limit])


def _is_strong(record: Record, terms: frozenset[str]) -> bool:
    if terms.intersection(text_terms(record.key)):
        return True
    shared = terms.intersection(record_terms(record.key, encode(record.value), record.goal))
    return len(shared) >= (1 if len(terms) <= _SHORT_QUERY else 2)
