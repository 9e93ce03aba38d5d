"""Full-text search on SQLite. FTS5 shortlists, by the word counts of the whole file."""

import sqlite3
from collections import Counter
from collections.abc import Iterable

from workmem_dist.longterm.ranking import SPAN, Hit, Row, spoken, to_hits
from workmem_dist.longterm.sqlite_file import scoped
from workmem_dist.model.scoring import Census, Query, Scorer

_SHORTLIST = """
    WITH best AS (
        SELECT rowid AS number FROM search WHERE search MATCH ? ORDER BY bm25(search), number DESC LIMIT ?
    )
    SELECT number FROM best UNION SELECT (
        SELECT number FROM records WHERE scope = hit.scope AND key = hit.key ORDER BY at DESC, number DESC LIMIT 1
    ) FROM best CROSS JOIN records AS hit USING (number)
"""
_ROW = "SELECT key, at, terms FROM records CROSS JOIN search ON search.rowid = number WHERE number = ?"
_SIDES = (
    f"SELECT number FROM records WHERE scope = ? AND number < ? ORDER BY number DESC LIMIT {SPAN}",
    f"SELECT number FROM records WHERE scope = ? AND number >= ? ORDER BY number LIMIT {SPAN + 1}",
)


def find_hits(db: sqlite3.Connection, scopes: list[int], query: Query, size: int) -> list[Hit]:
    """Scores each scope's `size` best records."""
    scorer, hits = Scorer(query, [_census(db, scope, query.terms) for scope in scopes]), []
    for scope in scopes if scorer.rarity else ():
        wanted = " OR ".join(f'"{term}"' for term in scoped(scope, list(scorer.rarity)))
        listed = _rows(db, scope, [number for (number,) in db.execute(_SHORTLIST, (wanted, size))])
        runs = {
            middle: sorted(number for side in _SIDES for (number,) in db.execute(side, (scope, middle)))
            for middle in spoken(listed)
        }
        nearby = _rows(db, scope, set().union(*runs.values()) - set(listed))
        hits += to_hits(scorer, str(scope), listed, runs, nearby)
    return hits


def _census(db: sqlite3.Connection, scope: int, terms: list[str]) -> Census:
    records, length = db.execute("SELECT records, terms FROM totals WHERE scope = ?", [scope]).fetchone() or (0, 0)
    count = "SELECT count(*) FROM search WHERE search MATCH ?"
    holders = [db.execute(count, [f'"{term}"']).fetchone()[0] for term in scoped(scope, terms)]
    return Census(records, length, dict(zip(terms, holders, strict=True)))


def _rows(db: sqlite3.Connection, scope: int, numbers: Iterable[int]) -> dict[int, Row]:
    found, [prefix] = {}, scoped(scope, [""])
    for number in numbers:
        key, at, text = db.execute(_ROW, [number]).fetchone()
        terms = f" {text}".split(f" {prefix}")[1:]
        found[number] = Row.of(key, at, number, Counter(terms), len(terms))
    return found
