"""BM25 over a scope in Redis, with bounded work however many records there are."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from workmem_dist.store.long_term.postings import Posting
from workmem_dist.store.long_term.scope import Census, Scope

# One search reads at most this many postings of a scope, and looks up as many again.
POSTINGS_BUDGET = 4000
_K1, _B = 1.2, 0.75


def weigh(censuses: Sequence[Census]) -> tuple[dict[str, float], float]:
    """Each term's rarity and the mean length, over all the scopes searched, so that their scores compare."""
    records = max(sum(census.records for census in censuses), 1)
    holders: Counter[str] = Counter()
    for census in censuses:
        holders.update(census.holders)
    rarity = {term: math.log((records + 1) / (count + 0.5)) for term, count in holders.items()}
    return rarity, sum(census.length for census in censuses) / records


async def score_records(
    scope: Scope, census: Census, rarity: Mapping[str, float], mean_length: float
) -> dict[str, float]:
    """Scores by record number. Exact while the terms' postings fit the budget.

    Past it, a common term gives only its densest postings, and is then looked up in the leading records.
    """

    @cache
    def strength(posting: Posting) -> float:
        return 1 / (1 + _K1 * ((1 - _B) / posting.times + _B * posting.spacing / mean_length))

    budget = POSTINGS_BUDGET
    scores: defaultdict[str, float] = defaultdict(float)
    partly_read: dict[str, set[str]] = {}
    rarest_first = sorted((count, term) for term, count in census.holders.items() if count)
    for place, (count, term) in enumerate(rarest_first):
        share = min(count, budget // (len(rarest_first) - place))
        budget -= share
        read = await scope.densest(term, share)
        for number, posting in read.items():
            scores[number] += rarity[term] * strength(posting)
        if share < count:
            partly_read[term] = set(read)

    for term, seen in partly_read.items():
        unread = (number for number in scores if number not in seen)
        if leaders := heapq.nlargest(POSTINGS_BUDGET // len(partly_read), unread, key=scores.__getitem__):
            for number, posting in (await scope.look_up(term, leaders)).items():
                scores[number] += rarity[term] * strength(posting)
    return scores
