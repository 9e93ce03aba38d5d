"""Cuts code, diffs and logs into blocks of whole lines, and tells them from prose."""

import re
from collections.abc import Iterator
from typing import Literal

Form = Literal["text", "code", "log"]

LINES = 12
CHARACTERS = 900
_NUMBER = re.compile(r"\A *\d+(?:[\t:-]|\s?[|→])")
_CODE = re.compile(
    r"""\A(?:\s{2}|\t|[-+@]\S|[-+]\s{2}|(?:from|import|package|use) |#[!a-z]|//)|[{}()\[\];:]\Z|\w\s?=\s"""
)
_PLACE = re.compile(r"line \d+|\w\.\w+:\d+|\d:\d\d\b|(?<![^\s(])/\w+/\S|\x1b")
_ITEM = re.compile(r"\s*(?:[-*•]|\d+\.) \S")
_SENTENCE = re.compile(r"(?:[^\W\d]+,? ){5}|[。，]")


def form_of(text: str) -> Form:
    """By the looks of its lines alone, so that it holds for any tool and any language of code."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    if len(lines) < 2:
        return "text"
    lines = lines[:: 1 + len(lines) // 200]
    code = sum(bool(_NUMBER.match(line) or _CODE.search(line)) - bool(_PLACE.search(line)) for line in lines)
    items = sum(bool(_ITEM.match(line)) for line in lines)
    if 3 * items >= len(lines) and _SENTENCE.search(lines[0]):
        return "text"
    if 5 * code >= 2 * len(lines):
        return "code"
    prose = sum(len(line) for line in lines if _SENTENCE.search(line) and not _PLACE.search(line))
    return "text" if 3 * prose >= 2 * sum(map(len, lines)) else "log"


def blocks(text: str) -> Iterator[str]:
    """Joined, they are the text. Only a line that is longer than a block is cut."""
    block, lines = "", 0
    for line in re.findall(rf"[^\n]{{0,{CHARACTERS}}}\n|[^\n]{{1,{CHARACTERS}}}", text):
        if lines == LINES or (block and len(block) + len(line) > CHARACTERS):
            yield block
            block, lines = "", 0
        block, lines = block + line, lines + 1
    yield block


def lines_of(block: str) -> frozenset[str]:
    """Its lines without numbers and indentation, by which two views of one file are seen to be alike."""
    return frozenset(filter(None, (_NUMBER.sub("", line).strip() for line in block.splitlines())))
