"""How one sorted set holds a scope's search index.

A posting's member is "term NUMBER". Its score packs a hash of the term, how dense the term is in the record and
how often it occurs. So a range of scores is one term's postings, best last, and ZMSCORE looks up any one.
"""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from workmem_dist.model.terms import MAX_TERMS
from workmem_dist.store.long_term.entry import digest

# 36 bits of hash above these 17 make 53, which a score holds exactly.
_COUNTS, _DENSITIES = 2**6, 2**11
_SPAN = _COUNTS * _DENSITIES


class Posting(NamedTuple):
    """A term occurs so many `times` in a record, which is once in every `spacing` terms."""

    times: int
    spacing: int


def pack(terms: list[str]) -> list[str]:
    """Score, term, score, term... Scores are text, because Lua would print only 14 digits."""
    flat = []
    for term, count in Counter(terms).items():
        density = MAX_TERMS - round(len(terms) / count)
        flat += [str(score_range(term)[0] + density * _COUNTS + min(count, _COUNTS - 1)), term]
    return flat


@lru_cache(4096)
def unpack(score: str | float) -> Posting:
    density, count = divmod(int(float(score)) % _SPAN, _COUNTS)
    return Posting(count, MAX_TERMS - density)


def score_range(term: str) -> tuple[int, int]:
    lowest = int(digest(term)[:9], 16) * _SPAN
    return lowest, lowest + _SPAN - 1
