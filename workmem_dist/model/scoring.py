"""How well a document answers a query: the one scoring of `search`, `recall` and contexts.

It is BM25. A turn of a conversation also gains from the turns around it and from a speaker whom the query names,
and any document from a date that the query names.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from workmem_dist.model.periods import periods_in
from workmem_dist.model.terms import query_words, terms_in

_K1, _B = 1.2, 0.75
_TURN_B = 0.3
# What a word counts for in a turn so many places away. An answer follows its question, so earlier turns count more.
_NEARBY = {-4: 0.1, -3: 0.1, -2: 0.3, -1: 0.4, 1: 0.25, 2: 0.2, 3: 0.1, 4: 0.1}
REACH = max(_NEARBY)
_NAMED_SPEAKER = 1.8
_NAMED_DATE = 2.5
# A long turn tells more than "Thanks!" does.
_TURN_LENGTH = 0.2
# In a query of up to this many words, no word is incidental.
_SHORT_QUERY = 2


class Document(NamedTuple):
    """`times` counts its terms, or at least those of the query. `speaker` holds the terms of the speaker's name."""

    times: Mapping[str, int]
    length: int
    speaker: frozenset[str] = frozenset()
    day: date | None = None


class Census(NamedTuple):
    """The number of documents, their summed length in terms, and how many of them hold each of a query's terms."""

    records: int
    length: int
    holders: Mapping[str, int]


class Query:
    def __init__(self, text: str) -> None:
        self.words = query_words(text)
        self.terms = terms_in(self.words)
        self.periods = periods_in(text)


class Scorer:
    """Scores the documents of one or more collections, so that their scores compare."""

    def __init__(self, query: Query, censuses: Sequence[Census]) -> None:
        self._periods = query.periods
        records = max(sum(census.records for census in censuses), 1)
        self._mean_length = max(sum(census.length for census in censuses) / records, 1)
        holders = {term: sum(census.holders.get(term, 0) for census in censuses) for term in query.terms}
        self._rarities = [math.log((records + 1) / (max(map(holders.__getitem__, w)) + 0.5)) for w in query.words]
        self._places = {term: place for place, forms in enumerate(query.words) for term in forms if holders[term]}
        # Of the terms that some document holds.
        self.rarity = {term: self._rarities[place] for term, place in self._places.items()}

    def strength(self, times: float, length: float) -> float:
        """What a term adds to a lone document's score, for each unit of its rarity."""
        return times / (times + _K1 * (1 - _B + _B * length / self._mean_length))

    def matches(
        self, documents: Mapping[int, Document], around: Mapping[int, Mapping[int, int]], *, strict: bool
    ) -> Iterable[tuple[int, float, float]]:
        """The number, score and coverage of each document in `around`, which gives its neighbours by their distance.

        `strict` keeps those that share two words with the query, or one if the query is short.
        """
        held = {id: self._held(document) for id, document in documents.items()}
        speakers = {self._places.get(term) for document in documents.values() for term in document.speaker}
        needed = 2 if strict and len(self._rarities) > _SHORT_QUERY else 1
        whole = sum(self._rarities)
        for id, neighbours in around.items():
            times = dict(held[id])
            for distance, neighbour in neighbours.items():
                for place, count in held[neighbour].items():
                    if place not in speakers:
                        times[place] = times.get(place, 0) + _NEARBY[distance] * count
            if len(times) >= needed:
                coverage = sum(self._rarities[place] for place in sorted(times)) / whole
                yield id, self._score(documents[id], times, is_turn=bool(neighbours)), min(coverage, 1)

    def _held(self, document: Document) -> dict[int, float]:
        """How often it holds each word of the query, by the word's place."""
        held: dict[int, float] = {}
        for term, place in self._places.items():
            if term in document.times:
                held[place] = max(document.times[term], held.get(place, 0))
        return held

    def _score(self, document: Document, times: Mapping[int, float], *, is_turn: bool) -> float:
        length, lift = float(document.length), 1.0
        if is_turn:
            lift = min((length + 1) / self._mean_length, 3) ** _TURN_LENGTH
            length = self._mean_length + (length - self._mean_length) * _TURN_B / _B
        if not document.speaker.isdisjoint(self._places):
            lift *= _NAMED_SPEAKER
        if document.day and any(period.holds(document.day) for period in self._periods):
            lift *= _NAMED_DATE
        return lift * sum(self._rarities[place] * self.strength(count, length) for place, count in times.items())
