"""The last steps of every store's search: from the records that it shortlists to the order that `recall` gives."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from workmem_dist.model.scoring import LIFTED, REACH, Document, Scorer

# A store shortlists this many records beyond the limit, and adds the newest record of each one's key.
SPARE_HITS = 50
# For each of those that has a speaker, it reads this many records of the scope on either side.
SPAN = REACH + max(LIFTED)
_HOUR = 3600 * 10**6
# Stands in `matched` for the words of a turn's neighbours.
_BY_NEIGHBOURS = frozenset([" "])


class Row(NamedTuple):
    """A stored record. `number` rises as a scope's records are added, and `at` counts microseconds."""

    key: str
    at: int
    number: int
    document: Document

    @classmethod
    def of(cls, key: str, at: int, number: int, times: Mapping[str, int], length: int) -> "Row":
        """`times` counts the query's terms and the marks of a turn."""
        return cls(key, at, number, Document.of(times, length, date.fromordinal(at // (24 * _HOUR) + 1)))


class Hit(NamedTuple):
    """`matched` holds the query's terms that the record has. `strong` says that no incidental word brought it."""

    scope: str
    key: str
    at: int
    number: int
    score: float
    matched: frozenset[str]
    strong: bool


def shortlist_size(limit: int) -> int:
    return min(limit + SPARE_HITS, 2**63 - 1)


def spoken(rows: Mapping[int, Row]) -> list[int]:
    return [number for number, row in rows.items() if row.document.speaker]


def to_hits(
    scorer: Scorer, scope: str, listed: Mapping[int, Row], runs: Mapping[int, Sequence[int]], nearby: Mapping[int, Row]
) -> list[Hit]:
    """Scores the shortlisted records of a scope, and the turns next to them.

    `runs` has the numbers around each spoken record, in order, and `nearby` has their rows.
    """
    rows = {**nearby, **listed}
    around: dict[int, dict[int, int]] = {number: {} for number in listed}
    for number, run in sorted(runs.items()):
        if turns := _conversation([rows[near] for near in run if near in rows], number):
            middle = turns.index(number)
            for place in (middle + step for step in LIFTED if 0 <= middle + step < len(turns)):
                reached = range(max(place - REACH, 0), min(place + REACH + 1, len(turns)))
                around[turns[place]] = {other - place: turns[other] for other in reached if other != place}
    hits = []
    for number, score, _, strong in scorer.scores({number: row.document for number, row in rows.items()}, around):
        key, at, _, document = rows[number]
        matched = frozenset(term for term in scorer.rarity if term in document.times)
        hits.append(Hit(scope, key, at, number, score, matched or (_BY_NEIGHBOURS if score else matched), strong))
    return hits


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


def _conversation(run: list[Row], number: int) -> list[int]:
    """The turns around this record, if they read as a conversation: a few speakers, close in time, and a question.

    Facts that only begin alike, with "Note:" or a title, are none.
    """
    sittings: list[list[Row]] = [[]]
    for row in run:
        if not row.document.speaker or (sittings[-1] and abs(row.at - sittings[-1][-1].at) > _HOUR):
            sittings.append([])
        if row.document.speaker:
            sittings[-1].append(row)
    turns = next((sitting for sitting in sittings if any(row.number == number for row in sitting)), [])
    speakers = len({row.document.speaker for row in turns})
    if 2 <= speakers <= (len(turns) + 1) // 2 and any(row.document.asks for row in turns):
        return [row.number for row in turns]
    return []
