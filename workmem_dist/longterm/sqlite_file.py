"""The SQLite store's file: its tables, and transactions that fail as `Unavailable` with the cause."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from workmem_dist.errors import Unavailable

SCHEMA_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"wkmm")
_BUSY_SECONDS = 15
# `name` is a digest, because the row may outlive the scope's records.
SCOPES_TABLE = (
    "CREATE TABLE scopes (id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, name TEXT NOT NULL,"
    " UNIQUE (namespace, name))"
)
TOMBSTONE_TABLES = (
    # Each promotion's digest, with how often its key and its scope had been forgotten when it first came.
    "CREATE TABLE promotions (scope INTEGER, digest TEXT, forgettings INTEGER NOT NULL, PRIMARY KEY (scope, digest))"
    " WITHOUT ROWID",
    # The empty key stands for the whole scope.
    "CREATE TABLE forgettings (scope INTEGER, key TEXT, times INTEGER NOT NULL, PRIMARY KEY (scope, key))"
    " WITHOUT ROWID",
)
SEARCH_TABLES = (
    # Of each scope that has records: how many, and their summed length in terms.
    "CREATE TABLE totals (scope INTEGER PRIMARY KEY, records INTEGER NOT NULL, terms INTEGER NOT NULL)",
    "CREATE INDEX arrivals ON records (scope)",
)
_SCHEMA = (
    SCOPES_TABLE,
    "CREATE TABLE records (number INTEGER PRIMARY KEY AUTOINCREMENT, scope INTEGER NOT NULL, key TEXT NOT NULL,"
    " at INTEGER NOT NULL, value TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX versions ON records (scope, key, at)",
    # Every id ever added, with the record that stands for it: its own, or one that had the same value.
    # A promoted id outlives a forgotten record, with number 0.
    "CREATE TABLE ids (scope INTEGER, id TEXT, handle TEXT NOT NULL, epoch INTEGER NOT NULL,"
    " number INTEGER NOT NULL, PRIMARY KEY (scope, id)) WITHOUT ROWID",
    "CREATE INDEX origins ON ids (scope, handle, epoch)",
    "CREATE INDEX vouchers ON ids (number)",
    # The lowest epoch of each handle that may still add.
    "CREATE TABLE fences (scope INTEGER, handle TEXT, epoch INTEGER NOT NULL, PRIMARY KEY (scope, handle))"
    " WITHOUT ROWID",
    *TOMBSTONE_TABLES,
    *SEARCH_TABLES,
    # The rowid is the record's number. Each term starts with its scope's id, so a search meets no other scope.
    "CREATE VIRTUAL TABLE search USING fts5(terms, tokenize = 'ascii')",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class File:
    def __init__(self, path: Path) -> None:
        self._path = path

    def exists(self) -> bool:
        with self._failures_named():
            return self._path.exists()

    def version(self, db: sqlite3.Connection) -> int:
        """0 if nothing was ever written."""
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 0
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("the file is another program's database")
        if not 1 <= (version := db.execute("PRAGMA user_version").fetchone()[0]) <= SCHEMA_VERSION:
            raise sqlite3.DatabaseError(f"it has schema version {version}, and this code reads {SCHEMA_VERSION}")
        return int(version)

    def needs_migration(self, db: sqlite3.Connection) -> bool:
        under_way = "SELECT 1 FROM sqlite_master WHERE name = 'migration'"
        return 0 < self.version(db) < SCHEMA_VERSION or bool(db.execute(under_way).fetchone())

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        """None if nothing was ever written."""
        if not self.exists():
            yield None
            return
        with self.transaction("DEFERRED") as db:
            yield db if self._has_tables(db) else None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._failures_named():
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with self.transaction("IMMEDIATE") as db:
            if not self._has_tables(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            yield db

    @contextmanager
    def transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute("PRAGMA secure_delete = ON")  # Always, or a moved row would leave a copy behind.
            db.execute(f"BEGIN {kind}")
            yield db
            db.execute("COMMIT")

    def empty_log(self) -> None:
        """The file has a write-ahead log only if its owner turned that on."""
        with self._connection() as db:
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("a reader keeps erased text in the write-ahead log; forget again")

    def _has_tables(self, db: sqlite3.Connection) -> bool:
        if self.needs_migration(db):
            raise sqlite3.OperationalError("an older process has just written it in format 1; try again")
        return self.version(db) > 0

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with (
            self._failures_named(),
            closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as db,
        ):
            yield db

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot use the long-term store at {self._path}: {error}") from None


def add_to_totals(db: sqlite3.Connection, scope: int, records: int, terms: int) -> None:
    db.execute(
        "INSERT INTO totals VALUES (?, ?, ?)"
        " ON CONFLICT (scope) DO UPDATE SET records = records + excluded.records, terms = terms + excluded.terms",
        (scope, records, terms),
    )
    db.execute("DELETE FROM totals WHERE scope = ? AND records = 0", [scope])


def scoped(scope: int, terms: list[str]) -> list[str]:
    return [f"{scope}x{term}" for term in terms]
