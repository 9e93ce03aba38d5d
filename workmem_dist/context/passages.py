"""Cuts a text into spans that overlap, so that whatever one cuts in two is whole in the next."""

import re
from collections.abc import Iterator

_OVERLAP = 100
# Where to cut, best first: between lines or records, sentences, fields, words.
_SEAMS = (("\n", "},"), (". ", "。"), (",", "，"), (" ",))
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
_ESCAPED_SPACE = re.compile(r"\\[\\nrt]")


def spans(text: str, longest: int) -> Iterator[tuple[int, int]]:
    start = 0
    while len(text) - start > longest:
        limit = start + longest
        end = _seam(text, limit - _OVERLAP, limit)
        yield start, end
        start = _seam(text, end - 2 * _OVERLAP, end - _OVERLAP + 20)
    yield start, len(text)


def wording(text: str, start: int, end: int, name: str = "") -> str:
    """A span as it is ranked. A value's name counts in its first, and an escape in JSON is no part of a word."""
    words = _ESCAPED_SPACE.sub(" ", text[start:end]) if text.startswith(("{", "[")) else text[start:end]
    return spelled(f"{name} {words}" if name and not start else words)


def spelled(text: str) -> str:
    """With a word for each emoji, so that it can be searched for."""
    return text if text.isascii() else _EMOJI.sub(lambda found: f" {ord(found[0])}0 ", text)


def _seam(text: str, earliest: int, latest: int) -> int:
    for marks in _SEAMS:
        for mark in marks:
            if (found := text.rfind(mark, earliest, latest)) >= 0:
                return found + len(mark)
    return latest
