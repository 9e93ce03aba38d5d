"""Ranks the passages of any number of texts against a query, keeping only the best few in memory."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from workmem_dist.model.records import Hit
from workmem_dist.model.terms import MAX_QUERY_TERMS, fold, query_terms, text_terms
from workmem_dist.model.values import as_text

MOST_HITS = 10
PASSAGE_CHARACTERS = 400
QUERY_CHARACTERS = 2000
_OVERLAP = 100
_KEPT = 200
# All but the best passage of a value count for less, so that a huge value does not crowd out the rest.
_REPEAT_WEIGHT = 0.8
# Where to cut, best first: between lines or records, sentences, fields, words.
_SEAMS = (("\n", "},"), (". ", "。"), (",", "，"), (" ",))
_ESCAPED_SPACE = re.compile(r"\\[\\nrt]")
_IDENTIFIER = re.compile(r"[a-z0-9]+(?:[-_./:@#]+[a-z0-9]+)+")


class _Candidate(NamedTuple):
    hit: Hit
    matches: tuple[str, ...]


class Ranking:
    """A passage scores for each term, identifier and phrase of the query that it holds, and more for rare ones."""

    def __init__(self, query: str) -> None:
        phrase = " ".join(fold(query[:QUERY_CHARACTERS]).split())
        self._terms = query_terms(phrase)
        literals = _IDENTIFIER.findall(phrase)[:MAX_QUERY_TERMS]
        if phrase and (len(self._terms) != 1 or " " in phrase):
            literals.append(phrase)
        self._literals = {literal: _standing_alone(literal) for literal in literals}
        # A stem differs from its word only at the end, so most passages are ruled out without being analysed.
        self._clues = [term[: max(len(term) - 2, 2)] if term.isalpha() else term for term in self._terms]
        self._clues += self._literals
        self._passages = 0
        self._holders: Counter[str] = Counter()
        self._candidates: list[_Candidate] = []

    def scan(self, ref: str, encoded: str) -> Iterator[None]:
        """Weighs a value's passages, yielding after each so that the caller can pause. Its name counts in the first."""
        text = as_text(encoded)
        kind, _, name = ref.partition(":")
        for start, end in _passages(text):
            passage = text[start:end]
            words = passage if encoded.startswith('"') else _ESCAPED_SPACE.sub(" ", passage)
            self._passages += 1
            if matches := self._matches(words if start or kind == "note" else f"{name} {words}"):
                self._holders.update(matches)
                self._candidates.append(_Candidate(Hit(ref, start, passage), matches))
                if len(self._candidates) > 5 * _KEPT:
                    self._candidates = self._ranked()[:_KEPT]
            yield

    def hits(self) -> list[Hit]:
        """Best first. Of two overlapping passages, the lesser stays only if it matches something else."""
        chosen: list[_Candidate] = []
        for candidate in self._ranked():
            if len(chosen) < MOST_HITS and not any(_repeats(candidate, better) for better in chosen):
                chosen.append(candidate)
        return [candidate.hit for candidate in chosen]

    def _matches(self, passage: str) -> tuple[str, ...]:
        folded = " ".join(fold(passage).split())
        if not any(clue in folded for clue in self._clues):
            return ()
        terms = set(text_terms(folded))
        exact = [f"={text}" for text, pattern in self._literals.items() if text in folded and pattern.search(folded)]
        return (*(term for term in self._terms if term in terms), *exact)

    def _ranked(self) -> list[_Candidate]:
        rarity = {match: math.log(1 + self._passages / holders) for match, holders in self._holders.items()}
        scored = [(sum(rarity[match] for match in each.matches), each) for each in self._candidates]
        scored.sort(key=lambda pair: (-pair[0], pair[1].hit.offset))
        taken: Counter[str] = Counter()
        weighed = []
        for score, candidate in scored:
            hit = candidate.hit
            weight = _REPEAT_WEIGHT if taken[hit.ref] else 1
            weighed.append(((-score * weight, taken[hit.ref], len(hit.text), hit.ref, hit.offset), candidate))
            taken[hit.ref] += 1
        return [candidate for _, candidate in sorted(weighed, key=lambda pair: pair[0])]


def _standing_alone(literal: str) -> re.Pattern[str]:
    """INV-42 is not in INV-421."""
    before, after = (edge.isascii() and edge.isalnum() for edge in (literal[0], literal[-1]))
    return re.compile("(?<![a-z0-9])" * before + re.escape(literal) + "(?![a-z0-9])" * after)


def _repeats(one: _Candidate, other: _Candidate) -> bool:
    first, second = sorted((one.hit, other.hit), key=lambda hit: hit.offset)
    overlap = first.ref == second.ref and second.offset < first.offset + len(first.text)
    return overlap and set(one.matches) <= set(other.matches)


def _passages(text: str) -> Iterator[tuple[int, int]]:
    """Spans that overlap, so that whatever one cuts in two is whole in the next."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        end = _seam(text, limit - _OVERLAP, limit)
        yield start, end
        start = _seam(text, end - 2 * _OVERLAP, end - _OVERLAP + 20)
    yield start, len(text)


def _seam(text: str, earliest: int, latest: int) -> int:
    for marks in _SEAMS:
        for mark in marks:
            if (found := text.rfind(mark, earliest, latest)) >= 0:
                return found + len(mark)
    return latest
