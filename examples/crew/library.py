"""A folder of text files, searched by paragraph."""

import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Passage(NamedTuple):
    source: str
    text: str


class Library:
    def __init__(self, passages: Iterable[Passage]) -> None:
        self._index = sqlite3.connect(":memory:", check_same_thread=False)  # A memo runs `search` on a thread.
        self._index.execute("CREATE VIRTUAL TABLE passages USING fts5(source, text, tokenize='porter unicode61')")
        self._index.executemany("INSERT INTO passages VALUES (?, ?)", passages)

    @classmethod
    def of(cls, folder: Path) -> "Library":
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md") and path.is_file())
        if not paths:
            raise ValueError(f"there is no .txt or .md file in {folder}")
        return cls(Passage(path.stem, text.strip()) for path in paths for text in _paragraphs(path) if text.strip())

    def search(self, query: str, limit: int) -> list[Passage]:
        """Best first. Each word is quoted, so that none is taken for search syntax."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
        found = self._index.execute("SELECT * FROM passages(?) ORDER BY rank LIMIT ?", (words, limit))
        return [Passage(*row) for row in found]


def _paragraphs(path: Path) -> list[str]:
    try:
        return re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; save it as UTF-8") from None
