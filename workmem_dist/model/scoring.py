"""How well a document answers a query: the one scoring of `search`, `recall` and contexts.

It is BM25. A turn of a conversation also gains from the turns around it and from a speaker whom the query names,
and any document from a date that the query names.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from workmem_dist.model.periods import periods_in
from workmem_dist.model.terms import TURN_MARK, identifier_parts, is_literal, query_words, terms_in

_K1, _B = 1.2, 0.75
_TURN_B = 0.3
# What a word counts for in a turn so many places away. An answer follows its question, so earlier turns count more.
_NEARBY = {-4: 0.1, -3: 0.1, -2: 0.3, -1: 0.4, 1: 0.25, 2: 0.2, 3: 0.1, 4: 0.1}
REACH = max(_NEARBY)
# The turns that are scored for a shortlisted one, by their distance from it.
LIFTED = (-1, 0, 1, 2)
# The words of a question count less for the turn that asks it, and more for the next.
_ASKING, _ANSWERING = 0.7, 1.5
_NAMED_SPEAKER = 1.8
# A named date adds as much as a fairly common word does, and then multiplies the score.
_DATE_AS_WORD, _NAMED_DATE = 0.5, 2.5
# A long turn tells more than "Thanks!" does.
_TURN_LENGTH = 0.2
# A turn near a strong one is strong too if it has this coverage, or if the query is about one of the speakers.
_ON_TOPIC = 0.5
# In a query of up to this many words, no word is incidental.
_SHORT_QUERY = 2


class Document(NamedTuple):
    """`times` counts its terms, or at least those of the query. `speaker` holds the terms of the speaker's name."""

    times: Mapping[str, int]
    length: int
    speaker: frozenset[str]
    asks: bool
    day: date | None

    @classmethod
    def of(cls, times: Mapping[str, int], length: int, day: date | None) -> "Document":
        """`times` includes the marks of a turn."""
        marks = [term[1:] for term in times if term[0] == TURN_MARK]
        return cls(times, length, frozenset(filter(None, marks)), "" in marks, day)


class Scored(NamedTuple):
    """It is `strong` if it has `Query.enough` words of the query, or is a turn on the topic near one that has.

    For a turn whose speaker the query names, the words of its neighbours count as its own.
    """

    number: int
    score: float
    coverage: float
    strong: bool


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
        # So many shared words are no accident.
        self.enough = 1 if sum(not is_literal(forms[0]) for forms in self.words) <= _SHORT_QUERY else 2


class Scorer:
    """Scores the documents of one or more collections, so that their scores compare."""

    def __init__(self, query: Query, censuses: Sequence[Census]) -> None:
        self._query = query
        self._named_days: dict[date | None, bool] = {None: False}
        records = max(sum(census.records for census in censuses), 1)
        self._mean_length = max(sum(census.length for census in censuses) / records, 1)
        holders = {term: sum(census.holders.get(term, 0) for census in censuses) for term in query.terms}
        self._rarities = [math.log((records + 1) / (max(map(holders.__getitem__, w)) + 0.5)) for w in query.words]
        self._places = {term: place for place, forms in enumerate(query.words) for term in forms if holders[term]}
        # An identifier gains more than all its parts can give a look-alike, however short that is.
        by_word = {forms[0]: rarity for forms, rarity in zip(query.words, self._rarities, strict=True)}
        self._exact = {
            term: sum(by_word.get(part, 0) for part in set(parts))
            for term in self._places
            if (parts := identifier_parts(term))
        }
        # Of the terms that some document holds.
        self.rarity = {term: self._rarities[place] for term, place in self._places.items()}

    def strength(self, times: float, length: float) -> float:
        """What a term adds to a lone document's score, for each unit of its rarity."""
        return times / (times + _K1 * (1 - _B + _B * length / self._mean_length))

    def scores(self, documents: Mapping[int, Document], around: Mapping[int, Mapping[int, int]]) -> Iterator[Scored]:
        """Scores the documents in `around`, which gives each one's neighbours by their distance, if it has any."""
        held = {number: self._held(document) for number, document in documents.items()}
        strong = {number for number, times in held.items() if len(times) >= self._query.enough}
        # Every other turn has a speaker's name, so it says nothing of the turns nearby.
        names = {self._places.get(term) for document in documents.values() for term in document.speaker}
        lent = {number: [item for item in times.items() if item[0] not in names] for number, times in held.items()}
        names_a_speaker = bool(names - {None})
        whole = sum(self._rarities)
        for number, neighbours in around.items():
            document = documents[number]
            own = _ASKING if neighbours and document.asks else 1
            times = {place: own * count for place, count in held[number].items()}
            for distance, other in neighbours.items():
                for place, count in lent[other]:
                    answers = distance == -1 and documents[other].asks
                    times[place] = times.get(place, 0) + _NEARBY[distance] * count * (_ANSWERING if answers else 1)
            score = self._score(document, times, is_turn=bool(neighbours)) if times else 0
            coverage = min(sum(self._rarities[place] for place in sorted(times)) / whole, 1)
            if not document.speaker.isdisjoint(self._places):
                is_strong = len(times) >= self._query.enough
            else:
                on_topic = coverage >= _ON_TOPIC or (coverage > 0 and names_a_speaker)
                is_strong = number in strong or (on_topic and not strong.isdisjoint(neighbours.values()))
            yield Scored(number, score, coverage, is_strong)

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
        score = sum(self._rarities[place] * self.strength(count, length) for place, count in times.items())
        score += sum(gain for term, gain in self._exact.items() if term in document.times)
        return lift * ((score + _DATE_AS_WORD) * _NAMED_DATE if self._is_named(document.day) else score)

    def _is_named(self, day: date | None) -> bool:
        if day and day not in self._named_days:
            self._named_days[day] = any(period.holds(day) for period in self._query.periods)
        return self._named_days[day]
