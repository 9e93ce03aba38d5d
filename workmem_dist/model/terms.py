"""From text to index terms. Stored indexes depend on this, so a change here is a change of format.

A term holds no ASCII character but a-z and 0-9, so it is never syntax to a store.
"""

import hashlib
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from Stemmer import Stemmer  # type: ignore[import-not-found]

from workmem_dist.model.languages import ENGLISH, OTHERS, PLAIN_FORMS, RUSSIAN, languages_of

MAX_TERMS = 2000
MAX_QUERY_TERMS = 64
STOP_WORDS = ENGLISH | RUSSIAN
_MAX_CHARACTERS = 32_000
_MAX_WORD = 64
_CACHED = 2**15
# Begins the terms that say who speaks a turn. Alone, it says that the turn asks something. No query has it.
TURN_MARK = "¶"

# A word of a query, as the terms that each count as that word.
Forms = tuple[str, ...]

# Thai, kana, Han and Hangul: spaces do not mark their words, so they are indexed by characters and pairs.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_IS_CYRILLIC = re.compile("[\u0400-\u04ff]").match
# `\w` leaves out the vowel signs of Indic scripts.
_WORD = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+"
_WORDS = re.compile(_WORD)
# Words that punctuation joins, as in an address, a date, a version or C++, make one token.
_TOKEN = re.compile(rf"[{_UNSPACED}]+|{_WORD}(?:(?:[-.@+]|_+|(?<=\d)[:/](?=\d)){_WORD})*(?:(?:\+\+|#)(?!\w))?")
_INNER_LITERAL = re.compile(r"\d{4}-\d\d-\d\d|(?<![\d.])\d+(?:\.\d+){2,}|(?<=^v)\d+\.\d+$|(?<=@).+|^\w(?:\+\+|#)")
_IDENTIFIER = re.compile(r"[\d@_+#]|\w\w\.\w\w")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FULL_WIDTH = {ord(mark): ord(mark) + 0xFEE0 for mark in string.punctuation}
_LITERAL_MARKS = frozenset(map(chr, _FULL_WIDTH.values()))
# Marks a stem by the rules of another language, which would join unrelated English words.
_OTHER_STEM = "·"
_SPEAKER = re.compile(r"([^\W\d_][\w.'-]{0,30}(?: [\w.'-]{1,30}){0,2})(?:: |\uff1a)")
_QUESTION = re.compile(r"\?(?!\w)|[\uff1f\u061f]")
_ACCENT = re.compile("[\u0300-\u036f]")
_UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b", re.IGNORECASE)
_CHINESE_STOP_WORDS = re.compile(
    "为什么|什么|怎么样|怎么|如何|哪里|哪个|多少|请问|是否|可以|[我你他她它]们|[这那一]个|[的了吗呢是我你]"
)


def record_terms(key: str, encoded_value: str, goal: str | None) -> list[str]:
    """The first `MAX_TERMS` terms of a record, with repeats. A long goal cannot crowd out the value."""
    value = _JSON_ESCAPE.sub(" ", encoded_value[:_MAX_CHARACTERS])
    heading = [term for text in (key, goal or "") for term in text_terms(text)[: MAX_TERMS // 10]]
    speaker = speaker_of(value[1:]) if value.startswith('"') else None
    return ((turn_marks(speaker, value) if speaker else []) + heading + text_terms(value))[:MAX_TERMS]


def speaker_of(text: str) -> str | None:
    """The name in a text that begins "Name: "."""
    return match[1] if (match := _SPEAKER.match(text)) else None


def turn_marks(speaker: str, text: str) -> list[str]:
    """A name may be a function word, as "Will" or "A" is."""
    names = text_terms(speaker) or [_inert(word) for word in _WORDS.findall(fold(speaker))]
    return [TURN_MARK + name for name in names] + [TURN_MARK] * bool(_QUESTION.search(text, 0, _MAX_CHARACTERS))


def text_terms(text: str) -> list[str]:
    """The terms of a text, with repeats."""
    return [term for forms in _read(text, _characters_and_pairs, ()) for term in forms]


def query_words(query: str) -> list[Forms]:
    """The first `MAX_QUERY_TERMS` distinct words of a query. Unless it is in English, it may be in any language."""
    return list({forms[0]: forms for forms in _read(query, _telling_pairs, tuple(OTHERS))}.values())[:MAX_QUERY_TERMS]


def query_terms(query: str) -> list[str]:
    """The distinct terms of `query_words`."""
    return terms_in(query_words(query))


def is_literal(term: str) -> bool:
    """Whether it stands for a whole address, date or the like, whose parts are terms too."""
    return not _LITERAL_MARKS.isdisjoint(term)


def identifier_parts(term: str) -> list[str]:
    """The other terms of a literal that names one thing. "Follow-up" and "U.S." are mere spellings, and have none."""
    if not is_literal(term) or not _IDENTIFIER.search(unicodedata.normalize("NFKC", term)):
        return []
    return [part for part in text_terms(term) if part != term]


def terms_in(words: Iterable[Forms]) -> list[str]:
    return list(dict.fromkeys(term for forms in words for term in forms))


def fold(text: str) -> str:
    """The text without case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_UNDECOMPOSED)


def _read(text: str, split_unspaced: Callable[[str], list[str]], unless_english: tuple[str, ...]) -> list[Forms]:
    text = text[:_MAX_CHARACTERS]
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKC", text))
    if "'" in text or "’" in text:
        text = _CONTRACTION.sub("", text)
    tokens = _TOKEN.findall(text)
    words = set(map(fold, set(tokens)))
    languages, dropped = languages_of(words, text)
    if len(dropped) == 1 and (not unless_english or len(words) == 1):
        dropped = frozenset()  # Too little to go by: "de" may be a locale, and a query for it must find it.
    if unless_english and (languages or words.isdisjoint(ENGLISH)):
        languages = unless_english
    found: list[Forms] = []
    for token in tokens:
        if _IS_UNSPACED(token):
            found += [(term,) for term in split_unspaced(token)]
        elif not dropped or fold(token) not in dropped or (token.isupper() and len(token) > 1):
            found += (_remembered if len(token) <= _MAX_WORD else _token_words)(token, languages)
    return found


def _token_words(token: str, languages: tuple[str, ...]) -> tuple[Forms, ...]:
    """A token's words. One made of several is also a word itself, which its look-alikes lack."""
    words = _WORDS.findall(token)
    words += [part for word in words if _HUMP.search(word) for part in _HUMP.split(word)]
    found = [_forms(word[:_MAX_WORD], languages) for word in words if fold(word) not in STOP_WORDS]
    if token != words[0]:
        whole = fold(token)
        found += [(_inert(literal),) for literal in dict.fromkeys([whole, *_INNER_LITERAL.findall(whole)])]
    return tuple(found)


_remembered = lru_cache(_CACHED)(_token_words)


def _forms(word: str, languages: tuple[str, ...]) -> Forms:
    if _IS_CYRILLIC(word):
        return (fold(_stem("russian", word.lower())),)
    others = (_OTHER_STEM + fold(_stem(name, word.lower())) for name in languages if word.isalpha())
    bare = fold(word)
    return (_stem("english", PLAIN_FORMS.get(bare, bare)), *dict.fromkeys(others))


def _stem(language: str, word: str) -> str:
    return str(Stemmer(language, 0).stemWord(word))  # One per call, because threads must not share one.


def _inert(literal: str) -> str:
    if len(literal) > _MAX_WORD:
        literal = "#" + hashlib.blake2b(literal.encode(), digest_size=16).hexdigest()
    return literal.translate(_FULL_WIDTH)


def _characters_and_pairs(run: str) -> list[str]:
    return [run[start:end] for start in range(len(run)) for end in (start + 1, start + 2) if end <= len(run)]


def _telling_pairs(run: str) -> list[str]:
    """A single character is looked up only where it stands alone: most are shared by unrelated words."""
    parts = [part for part in _CHINESE_STOP_WORDS.split(run) if part]
    return [part[start : start + 2] for part in parts for start in range(max(len(part) - 1, 1))]
