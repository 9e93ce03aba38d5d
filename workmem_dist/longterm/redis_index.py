"""Searches a scope in Redis, with bounded work however many records there are."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from workmem_dist.longterm.ranking import SPAN, Hit, Row, spoken, to_hits
from workmem_dist.model.scoring import Census, Scorer
from workmem_dist.model.terms import TURN_MARK
from workmem_dist.store.long_term.postings import Posting
from workmem_dist.store.long_term.rows import Body, Summary, sortable_number
from workmem_dist.store.long_term.scope import Scope

# One search reads at most this many postings of a scope, and looks up as many again.
POSTINGS_BUDGET = 4000


async def find_hits(name: str, scope: Scope, census: Census, scorer: Scorer, size: int) -> dict[Hit, Body]:
    """Scores the scope's `size` best records."""
    scores, postings = await _read_postings(scope, census, scorer)

    def rows(summaries: Mapping[str, Summary]) -> dict[int, Row]:
        found = {}
        for number, (key, at, _, length, terms) in summaries.items():
            times = {term: 1 for term in terms if term in postings or term[0] == TURN_MARK}
            times |= {term: read[number].times for term, read in postings.items() if number in read}
            found[int(number)] = Row.of(key, at, int(number), times, length)
        return found

    best = await scope.with_newest(heapq.nlargest(size, scores, key=lambda number: (scores[number], number)))
    listed = rows(best)
    runs = {middle: range(max(middle - SPAN, 1), middle + SPAN + 1) for middle in spoken(listed)}
    nearby = await scope.summaries([sortable_number(number) for number in set().union(*runs.values()) - set(listed)])
    summaries = best | nearby
    hits = to_hits(scorer, name, listed, runs, rows(nearby))
    return {hit: summaries[sortable_number(hit.number)].body for hit in hits}


async def _read_postings(
    scope: Scope, census: Census, scorer: Scorer
) -> tuple[dict[str, float], dict[str, dict[str, Posting]]]:
    """Each record's score by its own words, and each term's postings. Whole while the postings fit the budget.

    Past it, a common term gives only its densest postings, and is then looked up in the leading records.
    """
    scores: defaultdict[str, float] = defaultdict(float)
    postings: defaultdict[str, dict[str, Posting]] = defaultdict(dict)

    @cache
    def strength(posting: Posting) -> float:
        return scorer.strength(posting.times, posting.times * posting.spacing)

    def count_in(term: str, read: dict[str, Posting]) -> None:
        postings[term] |= read
        for number, posting in read.items():
            scores[number] += scorer.rarity[term] * strength(posting)

    budget, partly_read = POSTINGS_BUDGET, []
    rarest_first = sorted((count, term) for term, count in census.holders.items() if count)
    for place, (count, term) in enumerate(rarest_first):
        share = min(count, budget // (len(rarest_first) - place))
        budget -= share
        count_in(term, await scope.densest(term, share))
        if share < count:
            partly_read.append(term)

    for term in partly_read:
        unread = (number for number in scores if number not in postings[term])
        if leaders := heapq.nlargest(POSTINGS_BUDGET // len(partly_read), unread, key=scores.__getitem__):
            count_in(term, await scope.look_up(term, leaders))
    return scores, postings
