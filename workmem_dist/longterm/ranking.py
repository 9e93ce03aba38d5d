"""The last step of every store's search: from records scored by relevance to the order that `recall` gives."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# A store shortlists this many records beyond the limit, and adds the newest record of each one's key.
SPARE_HITS = 20


class Hit(NamedTuple):
    """`number` rises as a scope's records are added. `matched` holds the query's terms that the record has."""

    scope: str
    key: str
    at: int
    number: int
    score: float
    matched: frozenset[str]


def choose(hits: Iterable[Hit], limit: int) -> list[Hit]:
    """The most relevant hits, those of one key newest first.

    A newer record takes an older one's place only if it matches every term that the older does. So a changed
    fact displaces its old value, but the latest "resolution" does not displace a relevant earlier one.
    """
    best: defaultdict[tuple[str, str], dict[frozenset[str], float]] = defaultdict(dict)
    lifted = {}
    for hit in sorted((hit for hit in hits if hit.matched), key=_age):
        older = best[hit.scope, hit.key]
        older[hit.matched] = max([hit.score, *(score for matched, score in older.items() if matched <= hit.matched)])
        lifted[hit] = older[hit.matched]
    chosen = sorted(lifted, key=lambda hit: (lifted[hit], _age(hit)), reverse=True)[:limit]

    versions = defaultdict(list)
    for hit in sorted(chosen, key=_age):
        versions[hit.scope, hit.key].append(hit)
    return [versions[hit.scope, hit.key].pop() for hit in chosen]


def _age(hit: Hit) -> tuple[int, int]:
    return hit.at, hit.number
