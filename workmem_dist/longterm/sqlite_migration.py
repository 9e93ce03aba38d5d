"""Brings a SQLite file from format 1 to format 2, in short transactions that any process may carry on."""

import sqlite3

from workmem_dist.longterm.sqlite_file import (
    SCHEMA_VERSION,
    SCOPES_TABLE,
    SEARCH_TABLES,
    TOMBSTONE_TABLES,
    File,
    add_to_totals,
    scoped,
)
from workmem_dist.store.long_term.entry import digest, promotion_digest, terms_of

BATCH = 200
_BATCH_CHARACTERS = 2**20
# Format 1 reads the version in every transaction, so an older process is shut out from the first commit on.
_BEGIN = (
    "ALTER TABLE scopes RENAME TO named_scopes",
    SCOPES_TABLE,
    *TOMBSTONE_TABLES,
    *SEARCH_TABLES,
    # The last record that was indexed again, and the last id whose promotion was noted.
    "CREATE TABLE migration AS SELECT 0 AS number, 0 AS scope, '' AS id",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


def migrate_some(file: File) -> str | None:
    """Does one batch and says what it was. None if the file needs no more."""
    with file.transaction("DEFERRED") as db:
        if not file.needs_migration(db):
            return None
        bodies = _next_bodies(db) if file.version(db) == SCHEMA_VERSION else []
    # Terms are made outside the lock, which gives other processes their turn.
    indexed = [(number, scope, scoped(scope, terms_of(body))) for number, scope, body in bodies]
    with file.transaction("IMMEDIATE") as db:
        if not file.needs_migration(db):
            return None
        if file.version(db) < SCHEMA_VERSION:
            for statement in _BEGIN:
                db.execute(statement)
            return "closed to older processes"
        if indexed:
            return _index(db, indexed)
        if _next_bodies(db):
            return "begun by another process"
        return _rename_scopes(db) or _note_promotions(db) or _finish(db)


def _index(db: sqlite3.Connection, indexed: list[tuple[int, int, list[str]]]) -> str:
    [done] = db.execute("SELECT number FROM migration").fetchone()
    for number, scope, terms in indexed:
        if number > done:  # Another process may have done the same batch.
            db.execute("UPDATE search SET terms = ? WHERE rowid = ?", (" ".join(terms), number))
            add_to_totals(db, scope, 1, len(terms))
    last = indexed[-1][0]
    db.execute("UPDATE migration SET number = max(number, ?)", [last])
    return f"indexed up to record {last:,}"


def _next_bodies(db: sqlite3.Connection) -> list[tuple[int, int, str]]:
    select = "SELECT number, scope, body FROM records WHERE number > (SELECT number FROM migration) ORDER BY number"
    page, room = [], _BATCH_CHARACTERS
    for number, scope, body in db.execute(f"{select} LIMIT {BATCH}"):
        page.append((number, scope, body))
        if (room := room - len(body)) <= 0:
            break
    return page


def _rename_scopes(db: sqlite3.Connection) -> str | None:
    scopes = db.execute(f"SELECT id, namespace, name FROM named_scopes ORDER BY id LIMIT {BATCH}").fetchall()
    for id, namespace, name in scopes:
        db.execute("INSERT INTO scopes VALUES (?, ?, ?)", (id, namespace, digest(name)))
        db.execute("DELETE FROM named_scopes WHERE id = ?", [id])
    return f"named {len(scopes):,} scopes by digest" if scopes else None


def _note_promotions(db: sqlite3.Connection) -> str | None:
    ids = db.execute(
        "SELECT ids.scope, id, handle, key, value FROM ids LEFT JOIN records USING (number)"
        f" WHERE (ids.scope, id) > (?, ?) ORDER BY ids.scope, id LIMIT {BATCH}",
        db.execute("SELECT scope, id FROM migration").fetchone(),
    ).fetchall()
    if not ids:
        return None
    noted = [(scope, promotion_digest(handle, key, value)) for scope, _, handle, key, value in ids if handle and key]
    db.executemany("INSERT OR IGNORE INTO promotions VALUES (?, ?, 0)", noted)
    db.execute("UPDATE migration SET scope = ?, id = ?", ids[-1][:2])
    return f"noted {len(noted):,} promotions"


def _finish(db: sqlite3.Connection) -> str:
    db.execute("DROP TABLE named_scopes")
    db.execute("DROP TABLE migration")
    return f"at format {SCHEMA_VERSION}"
