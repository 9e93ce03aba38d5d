"""BM25 over one sorted set per scope, with bounded work however many records there are.

A posting's member is "TERM NUMBER". Its score packs a hash of the term, how dense the term is in the record and
how often it occurs. So a range of scores is one term's postings, best last, and ZMSCORE looks up any one.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from workmem_dist.longterm.entries import digest
from workmem_dist.model.terms import MAX_TERMS
from workmem_dist.store.transport.server import Server

# One search reads at most this many postings of a scope, and looks up as many again.
POSTINGS_BUDGET = 4000
_K1, _B = 1.2, 0.75
# 36 bits of hash above these 17 make 53, which a score holds exactly.
_COUNTS, _DENSITIES = 2**6, 2**11
_SPAN = _COUNTS * _DENSITIES


class Census(NamedTuple):
    """A scope's number of records, their summed length in terms, and how many of them hold each query term."""

    records: int
    length: int
    holders: dict[str, int]


def postings(terms: list[str]) -> list[str]:
    """Score, term, score, term... Scores are text, because Lua would print only 14 digits."""
    flat = []
    for term, count in Counter(terms).items():
        density = MAX_TERMS - round(len(terms) / count)
        flat += [str(_first_score(term) + density * _COUNTS + min(count, _COUNTS - 1)), term]
    return flat


async def take_census(server: Server, prefix: str, terms: list[str]) -> Census:
    ranges = [[str(first), str(first + _SPAN - 1)] for first in map(_first_score, terms)]
    records, length, *holders = await server.run("long_term_census", [prefix + "totals", prefix + "index"], ranges)
    return Census(records, length, dict(zip(terms, holders, strict=True)))


def weigh(censuses: Sequence[Census]) -> tuple[dict[str, float], float]:
    """Each term's rarity and the mean length, over all the scopes searched, so that their scores compare."""
    records = max(sum(census.records for census in censuses), 1)
    holders: Counter[str] = Counter()
    for census in censuses:
        holders.update(census.holders)
    rarity = {term: math.log((records + 1) / (count + 0.5)) for term, count in holders.items()}
    return rarity, sum(census.length for census in censuses) / records


async def score_records(
    server: Server, prefix: str, census: Census, rarity: Mapping[str, float], mean_length: float
) -> dict[str, float]:
    """Scores by record number. Exact while the terms' postings fit the budget.

    Past it, a common term gives only its densest postings, and is then looked up in the leading records.
    """

    @cache
    def strength(packed: str | float) -> float:
        density, count = divmod(int(float(packed)) % _SPAN, _COUNTS)
        return 1 / (1 + _K1 * ((1 - _B) / count + _B * (MAX_TERMS - density) / mean_length))

    index, budget = prefix + "index", POSTINGS_BUDGET
    scores: defaultdict[str, float] = defaultdict(float)
    partly_read: dict[str, set[str]] = {}
    rarest_first = sorted((count, term) for term, count in census.holders.items() if count)
    for place, (count, term) in enumerate(rarest_first):
        share = min(count, budget // (len(rarest_first) - place))
        budget -= share
        first = _first_score(term)
        reply = await server.call(
            index, "ZREVRANGEBYSCORE", index, first + _SPAN - 1, first, "WITHSCORES", "LIMIT", 0, share
        )
        read = set()
        for member, packed in zip(reply[::2], reply[1::2], strict=True):
            holds, _, number = member.partition(" ")
            if holds == term:  # Two terms may share a hash.
                scores[number] += rarity[term] * strength(packed)
                read.add(number)
        if share < count:
            partly_read[term] = read

    for term, read in partly_read.items():
        unread = (number for number in scores if number not in read)
        if leaders := heapq.nlargest(POSTINGS_BUDGET // len(partly_read), unread, key=scores.__getitem__):
            reply = await server.call(index, "ZMSCORE", index, *(f"{term} {number}" for number in leaders))
            for number, packed in zip(leaders, reply, strict=True):
                if packed is not None:
                    scores[number] += rarity[term] * strength(packed)
    return scores


def _first_score(term: str) -> int:
    return int(digest(term)[:9], 16) * _SPAN
