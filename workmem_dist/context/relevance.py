"""The words and identifiers of a text, by which one text is judged to bear on another."""

import re
from typing import NamedTuple

_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|[^\W_\u3040-\u9fff\uac00-\ud7af]+")
_NAME = re.compile(r"\b_*[a-z0-9]+_\w+", re.ASCII)
_TOKEN = re.compile(r"\w+(?:[-.@/:]\w+)*", re.ASCII)
_IDENTIFIER = re.compile(r"(?![\d.:]{1,4}\Z|\d+\.\d+\Z|\d+-?[a-z]+\Z|.*\d:\d\d)(?=.*[\d@/]).{4,80}|[A-Z]{3,8}")


class Terms(NamedTuple):
    """Identifiers are what a model cannot guess or reword: codes, long numbers, dates, addresses and paths."""

    words: frozenset[str]
    identifiers: frozenset[str]


def terms_of(text: str) -> Terms:
    identifiers = frozenset(token.lower() for token in _TOKEN.findall(text) if _IDENTIFIER.fullmatch(token))
    words = frozenset(word.removesuffix("s") for word in _WORD.findall(text.lower()))
    return Terms(words.union(identifiers, _NAME.findall(text.lower()) if "_" in text else ()), identifiers)
