"""From text to index terms. Stored indexes depend on this, so a change here is a change of format.

A term holds no ASCII character but a-z and 0-9, so it is never syntax to a store.
"""

import re
import unicodedata
from collections.abc import Callable

from Stemmer import Stemmer  # type: ignore[import-not-found]

MAX_TERMS = 2000
MAX_QUERY_TERMS = 64
_MAX_CHARACTERS = 32_000
_MAX_WORD = 64

# Thai, kana, Han and Hangul: spaces do not mark their words, so they are indexed by characters and pairs.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
# `\w` leaves out the vowel signs of Indic scripts.
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b")
_CHINESE_STOP_WORDS = re.compile(
    "为什么|什么|怎么样|怎么|如何|哪里|哪个|多少|请问|是否|可以|[我你他她它]们|[这那一]个|[的了吗呢是我你]"
)
STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the this that these those some any each all such other another
        i me my we our you your he him his she her it its they them their there here
        am is are was were be been being do does did has have had having can cannot could would should shall will must
        and or but nor not no if so than then because while also too very just please
        about as at by for from in into of on onto to with
        how what when where which who whom whose why""",
    )
)


def record_terms(key: str, encoded_value: str, goal: str | None) -> list[str]:
    """The first `MAX_TERMS` terms of a record, with repeats. A long goal cannot crowd out the value."""
    value = _JSON_ESCAPE.sub(" ", encoded_value[:_MAX_CHARACTERS])
    heading = [term for text in (key, goal or "") for term in _terms(text, _characters_and_pairs)[: MAX_TERMS // 10]]
    return (heading + _terms(value, _characters_and_pairs))[:MAX_TERMS]


def text_terms(text: str) -> list[str]:
    """The terms of a short text, with repeats."""
    return _terms(text, _characters_and_pairs)


def query_terms(query: str) -> list[str]:
    """The first `MAX_QUERY_TERMS` distinct terms of a query."""
    return list(dict.fromkeys(_terms(query, _telling_pairs)))[:MAX_QUERY_TERMS]


def _terms(text: str, split_unspaced: Callable[[str], list[str]]) -> list[str]:
    stemmer = Stemmer("english", 0)  # One per call, because threads must not share one.
    terms: list[str] = []
    for unspaced, word in _TOKEN.findall(_CONTRACTION.sub("", fold(text[:_MAX_CHARACTERS]))):
        if unspaced:
            terms += split_unspaced(unspaced)
        elif word not in STOP_WORDS:
            terms.append(stemmer.stemWord(word[:_MAX_WORD]))
    return terms


def fold(text: str) -> str:
    """The text without case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_UNDECOMPOSED)


def _characters_and_pairs(run: str) -> list[str]:
    return [run[start:end] for start in range(len(run)) for end in (start + 1, start + 2) if end <= len(run)]


def _telling_pairs(run: str) -> list[str]:
    """A single character is looked up only where it stands alone: most are shared by unrelated words."""
    parts = [part for part in _CHINESE_STOP_WORDS.split(run) if part]
    return [part[start : start + 2] for part in parts for start in range(max(len(part) - 1, 1))]
