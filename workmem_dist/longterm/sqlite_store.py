"""Long-term memory in a SQLite file, which any number of namespaces and processes may share."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from anyio import to_thread

from workmem_dist.errors import Unavailable
from workmem_dist.longterm.entries import Entry, digest, to_entries, to_records
from workmem_dist.longterm.protocol import Origin
from workmem_dist.longterm.ranking import SPARE_HITS, Hit, choose
from workmem_dist.longterm.strict import search_strictly
from workmem_dist.model.records import Record
from workmem_dist.model.terms import query_terms

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"wkmm")
_BUSY_SECONDS = 15
# What one transaction erases, and rewrites of the index, before other writers get their turn.
_FORGET_BATCH, _MERGE_PAGES = 500, 500
_PAGE_CHARACTERS = 2**18
_SCHEMA = (
    "CREATE TABLE scopes (id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, name TEXT NOT NULL,"
    " UNIQUE (namespace, name))",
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
    # The rowid is the record's number. Each term starts with its scope's id, so a search meets no other scope.
    "CREATE VIRTUAL TABLE search USING fts5(terms, tokenize = 'ascii')",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_NEIGHBOURS = (
    "SELECT number, value FROM records WHERE scope = ? AND key = ? AND at <= ? ORDER BY at DESC, number DESC LIMIT 1",
    "SELECT number, value FROM records WHERE scope = ? AND key = ? AND at > ? ORDER BY at, number LIMIT 1",
)
_SHORTLIST = """
    WITH best AS (
        SELECT rowid AS number, -bm25(search) AS score FROM search WHERE search MATCH ?
        ORDER BY score DESC, number DESC LIMIT ?
    ), newest AS (
        SELECT (
            SELECT number FROM records WHERE scope = hit.scope AND key = hit.key ORDER BY at DESC, number DESC LIMIT 1
        ), 0 FROM best CROSS JOIN records AS hit USING (number)
    )
    SELECT key, at, number, max(score), terms
    FROM (SELECT * FROM best UNION ALL SELECT * FROM newest)
    CROSS JOIN records USING (number) CROSS JOIN search ON search.rowid = number GROUP BY number
"""


class SqliteStore:
    """Each call is one transaction on a connection of its own, in a thread."""

    def __init__(self, path: Path, namespace: str) -> None:
        self._path = path
        self._namespace = namespace

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        if records:
            await to_thread.run_sync(self._add, records, origin)

    async def supersede(self, scope: str, origin: Origin) -> None:
        await to_thread.run_sync(self._supersede, scope, origin)

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        if strict:
            return await search_strictly(self, query, scopes, limit)
        return await to_thread.run_sync(self._search, query, scopes, limit)

    async def forget(self, scope: str, key: str | None = None) -> int:
        with self._failures_named():
            if not self._path.exists():
                return 0
        total = 0
        while erased := await to_thread.run_sync(self._forget_some, scope, key):
            total += erased
        # Even if nothing was erased: an earlier call may have died before this point.
        await to_thread.run_sync(self._purge)
        return total

    async def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        for scope_id in await to_thread.run_sync(self._scope_ids, scope):
            after = ("", 0, 0)
            while page := await to_thread.run_sync(self._page, scope_id, after):
                after = page[-1][:3]
                for record in to_records([body for *_, body in page]):
                    yield record

    async def close(self) -> None:
        """No connection outlives a call."""

    def _add(self, records: Mapping[str, Record], origin: Origin | None) -> None:
        entries = to_entries(records, origin)
        with self._writing() as db:
            for entry in entries:
                _insert(db, self._make_scope(db, entry.scope), entry)

    def _supersede(self, scope: str, origin: Origin) -> None:
        with self._writing() as db:
            fence = (self._make_scope(db, scope), digest(origin.handle), origin.epoch)
            db.execute(
                "INSERT INTO fences VALUES (?, ?, ?)"
                " ON CONFLICT (scope, handle) DO UPDATE SET epoch = max(epoch, excluded.epoch)",
                fence,
            )
            numbers = db.execute(
                "SELECT number FROM ids WHERE scope = ? AND handle = ? AND epoch < ?", fence
            ).fetchall()
            db.execute("DELETE FROM ids WHERE scope = ? AND handle = ? AND epoch < ?", fence)
            for number in numbers:
                if not db.execute("SELECT 1 FROM ids WHERE number = ?", number).fetchone():
                    _erase(db, [number])

    def _forget_some(self, scope: str, key: str | None) -> int:
        with self._writing() as db:
            scope_id = self._scope_id(db, scope)
            of_key, keys = ("", []) if key is None else ("AND key = ?", [digest(key)])
            select = f"SELECT number FROM records WHERE scope = ? {of_key} LIMIT {_FORGET_BATCH}"
            numbers = sorted(db.execute(select, (scope_id, *keys)))
            db.executemany("DELETE FROM ids WHERE number = ? AND handle = ''", numbers)
            db.executemany("UPDATE ids SET number = 0 WHERE number = ?", numbers)
            _erase(db, numbers)
            db.execute(
                "DELETE FROM scopes WHERE id = :id AND NOT EXISTS (SELECT 1 FROM ids WHERE scope = :id)"
                " AND NOT EXISTS (SELECT 1 FROM fences WHERE scope = :id)",
                {"id": scope_id},
            )
        return len(numbers)

    def _purge(self) -> None:
        """FTS5 keeps a deleted row's terms until its segments are merged. A negative count starts a merge of all."""
        pages, merging = -_MERGE_PAGES, True
        while merging:
            with self._writing() as db:
                before = db.total_changes
                db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (pages,))
                pages, merging = _MERGE_PAGES, db.total_changes - before > 1
        # The file has a write-ahead log only if its owner turned that on.
        with self._failures_named(), closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS)) as db:
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("a reader keeps erased text in the write-ahead log; forget again")

    def _scope_ids(self, scope: str | None) -> list[int]:
        with self._reading() as db:
            select = "SELECT id FROM scopes WHERE namespace = ? AND name = coalesce(?, name) ORDER BY name"
            return [id for (id,) in db.execute(select, (self._namespace, scope))] if db else []

    def _page(self, scope_id: int, after: tuple[str, int, int]) -> list[tuple[str, int, int, str]]:
        select = (
            "SELECT key, at, number, body FROM records WHERE scope = ? AND (key, at, number) > (?, ?, ?)"
            " ORDER BY key, at, number"
        )
        page, room = [], _PAGE_CHARACTERS
        with self._reading() as db:
            for row in db.execute(select, (scope_id, *after)) if db else ():
                page.append(row)
                if (room := room - len(row[3])) <= 0:
                    break
        return page

    def _search(self, query: str, scopes: Sequence[str], limit: int) -> list[Record]:
        terms = query_terms(query)
        if not terms or limit < 1:
            return []
        with self._reading() as db:
            if not db:
                return []
            hits = [hit for scope in set(scopes) for hit in self._shortlist(db, scope, terms, limit + SPARE_HITS)]
            bodies = [
                db.execute("SELECT body FROM records WHERE number = ?", (hit.number,)).fetchone()[0]
                for hit in choose(hits, limit)
            ]
        return to_records(bodies)

    def _shortlist(self, db: sqlite3.Connection, scope: str, terms: list[str], size: int) -> list[Hit]:
        scoped = _scoped(self._scope_id(db, scope), terms)
        rows = db.execute(_SHORTLIST, (" OR ".join(f'"{term}"' for term in scoped), min(size, 2**63 - 1)))
        return [
            Hit(scope, key, at, number, score, frozenset(scoped).intersection(held.split(" ")))
            for key, at, number, score, held in rows
        ]

    def _make_scope(self, db: sqlite3.Connection, scope: str) -> int:
        db.execute("INSERT OR IGNORE INTO scopes VALUES (NULL, ?, ?)", (self._namespace, scope))
        return self._scope_id(db, scope)

    def _scope_id(self, db: sqlite3.Connection, scope: str) -> int:
        """0, which no scope has, if nothing was ever added to it."""
        row = db.execute("SELECT id FROM scopes WHERE namespace = ? AND name = ?", (self._namespace, scope)).fetchone()
        return int(row[0]) if row else 0

    def _has_schema(self, db: sqlite3.Connection) -> bool:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("the file is another program's database")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) != SCHEMA_VERSION:
            raise sqlite3.DatabaseError(f"it has schema version {version}, and this code reads {SCHEMA_VERSION}")
        return True

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """None if nothing was ever written."""
        with self._failures_named():
            if not self._path.exists():
                yield None
                return
            with self._transaction("DEFERRED") as db:
                yield db if self._has_schema(db) else None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._failures_named():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._transaction("IMMEDIATE") as db:
                if not self._has_schema(db):
                    for statement in _SCHEMA:
                        db.execute(statement)
                yield db

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
            db.execute("PRAGMA secure_delete = ON")  # Always, or a moved row would leave a copy behind.
            db.execute(f"BEGIN {kind}")
            yield db
            db.execute("COMMIT")

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot use the long-term store at {self._path}: {error}") from None


def _insert(db: sqlite3.Connection, scope: int, entry: Entry) -> None:
    if db.execute("SELECT 1 FROM ids WHERE scope = ? AND id = ?", (scope, entry.id)).fetchone():
        return
    origin = (scope, entry.handle, entry.epoch)
    if db.execute("SELECT 1 FROM fences WHERE scope = ? AND handle = ? AND epoch > ?", origin).fetchone():
        return
    # Records may arrive out of date order, so the value is compared with the next one too.
    neighbours = [row for select in _NEIGHBOURS for row in db.execute(select, (scope, entry.key, entry.at))]
    number = next((number for number, value in neighbours if value == entry.value), None)
    if number is None:
        row = (scope, entry.key, entry.at, entry.value, entry.body)
        number = db.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        db.execute("INSERT INTO search (rowid, terms) VALUES (?, ?)", (number, " ".join(_scoped(scope, entry.terms))))
    db.execute("INSERT INTO ids VALUES (?, ?, ?, ?, ?)", (scope, entry.id, entry.handle, entry.epoch, number))


def _erase(db: sqlite3.Connection, numbers: list[tuple[int]]) -> None:
    db.executemany("DELETE FROM records WHERE number = ?", numbers)
    db.executemany("DELETE FROM search WHERE rowid = ?", numbers)


def _scoped(scope: int, terms: list[str]) -> list[str]:
    return [f"{scope}x{term}" for term in terms]
