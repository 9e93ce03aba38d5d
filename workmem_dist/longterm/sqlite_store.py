"""Long-term memory in a SQLite file, which any number of namespaces and processes may share."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

from anyio import to_thread

from workmem_dist.longterm.entries import to_entries, to_records
from workmem_dist.longterm.protocol import Origin
from workmem_dist.longterm.ranking import shortlist_size
from workmem_dist.longterm.sqlite_file import File, add_to_totals, scoped
from workmem_dist.longterm.sqlite_migration import migrate_some
from workmem_dist.longterm.sqlite_search import find_hits
from workmem_dist.longterm.strict import to_read, to_return
from workmem_dist.model.records import Record
from workmem_dist.model.scoring import Query
from workmem_dist.store.long_term.entry import Entry, digest

# What one transaction erases, and rewrites of the index, before other writers get their turn.
_FORGET_BATCH, _MERGE_PAGES = 500, 500
_PAGE_CHARACTERS = 2**18
_NEIGHBOURS = (
    "SELECT number, value FROM records WHERE scope = ? AND key = ? AND at <= ? ORDER BY at DESC, number DESC LIMIT 1",
    "SELECT number, value FROM records WHERE scope = ? AND key = ? AND at > ? ORDER BY at, number LIMIT 1",
)
# This makes a tombstone of each promotion so far.
_COUNT_FORGETTING = """
    INSERT INTO forgettings SELECT scope, ?, 1 FROM promotions WHERE scope = ? LIMIT 1
    ON CONFLICT (scope, key) DO UPDATE SET times = times + 1
"""


class SqliteStore:
    """Each call is one transaction on a connection of its own, in a thread."""

    def __init__(self, path: Path, namespace: str) -> None:
        self._file = File(path)
        self._namespace = namespace

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        if records:
            await self.migrate()
            await to_thread.run_sync(self._add, records, origin)

    async def supersede(self, scope: str, origin: Origin) -> None:
        await self.migrate()
        await to_thread.run_sync(self._supersede, scope, origin)

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        await self.migrate()
        return await to_thread.run_sync(self._search, Query(query), scopes, limit, strict)

    async def forget(self, scope: str, key: str | None = None) -> int:
        if not self._file.exists():
            return 0
        await self.migrate()
        total = 0
        while erased := await to_thread.run_sync(self._forget_some, scope, key):
            total += erased
        # Even if nothing was erased: an earlier call may have died before this point.
        await to_thread.run_sync(self._purge)
        return total

    async def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        await self.migrate()
        for scope_id in await to_thread.run_sync(self._scope_ids, scope):
            after = ("", 0, 0)
            while page := await to_thread.run_sync(self._page, scope_id, after):
                after = page[-1][:3]
                for record in to_records([body for *_, body in page]):
                    yield record

    async def migrate(self, progress: Callable[[str], None] = lambda _: None) -> None:
        """Brings the whole file to the current format. Every other call does so first."""
        while self._file.exists() and (report := await to_thread.run_sync(migrate_some, self._file)):
            progress(f"long-term memory: {report}")

    async def close(self) -> None:
        """No connection outlives a call."""

    def _add(self, records: Mapping[str, Record], origin: Origin | None) -> None:
        entries = to_entries(records, origin)
        with self._file.writing() as db:
            for entry in entries:
                _insert(db, self._make_scope(db, entry.scope), entry)

    def _supersede(self, scope: str, origin: Origin) -> None:
        with self._file.writing() as db:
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
        with self._file.writing() as db:
            scope_id = self._scope_id(db, scope)
            db.execute(_COUNT_FORGETTING, ("" if key is None else digest(key), scope_id))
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
            with self._file.writing() as db:
                before = db.total_changes
                db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (pages,))
                pages, merging = _MERGE_PAGES, db.total_changes - before > 1
        self._file.empty_log()

    def _scope_ids(self, scope: str | None) -> list[int]:
        with self._file.reading() as db:
            select = "SELECT id FROM scopes WHERE namespace = ? AND name = coalesce(?, name) ORDER BY name"
            return [id for (id,) in db.execute(select, (self._namespace, scope and digest(scope)))] if db else []

    def _page(self, scope_id: int, after: tuple[str, int, int]) -> list[tuple[str, int, int, str]]:
        select = (
            "SELECT key, at, number, body FROM records WHERE scope = ? AND (key, at, number) > (?, ?, ?)"
            " ORDER BY key, at, number"
        )
        page, room = [], _PAGE_CHARACTERS
        with self._file.reading() as db:
            for row in db.execute(select, (scope_id, *after)) if db else ():
                page.append(row)
                if (room := room - len(row[3])) <= 0:
                    break
        return page

    def _search(self, query: Query, scopes: Sequence[str], limit: int, strict: bool) -> list[Record]:
        if not query.terms or limit < 1:
            return []
        with self._file.reading() as db:
            if not db:
                return []
            ids = sorted({self._scope_id(db, scope) for scope in scopes})
            chosen = to_read(find_hits(db, ids, query, shortlist_size(limit)), limit, strict=strict)
            select = "SELECT body FROM records WHERE number = ?"
            bodies = [db.execute(select, [hit.number]).fetchone()[0] for hit in chosen]
        return to_return(query, dict(zip(chosen, to_records(bodies), strict=True)), limit, strict=strict)

    def _make_scope(self, db: sqlite3.Connection, scope: str) -> int:
        db.execute("INSERT OR IGNORE INTO scopes VALUES (NULL, ?, ?)", (self._namespace, digest(scope)))
        return self._scope_id(db, scope)

    def _scope_id(self, db: sqlite3.Connection, scope: str) -> int:
        """0, which no scope has, if nothing was ever added to it."""
        row = db.execute(
            "SELECT id FROM scopes WHERE namespace = ? AND name = ?", (self._namespace, digest(scope))
        ).fetchone()
        return int(row[0]) if row else 0


def _insert(db: sqlite3.Connection, scope: int, entry: Entry) -> None:
    if db.execute("SELECT 1 FROM ids WHERE scope = ? AND id = ?", (scope, entry.id)).fetchone():
        return
    origin = (scope, entry.handle, entry.epoch)
    if db.execute("SELECT 1 FROM fences WHERE scope = ? AND handle = ? AND epoch > ?", origin).fetchone():
        return
    if entry.handle and not _note_promotion(db, scope, entry):
        return
    # Records may arrive out of date order, so the value is compared with the next one too.
    neighbours = [row for select in _NEIGHBOURS for row in db.execute(select, (scope, entry.key, entry.at))]
    number = next((number for number, value in neighbours if value == entry.value), None)
    if number is None:
        row = (scope, entry.key, entry.at, entry.value, entry.body)
        number = db.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        db.execute("INSERT INTO search (rowid, terms) VALUES (?, ?)", (number, " ".join(scoped(scope, entry.terms))))
        add_to_totals(db, scope, 1, len(entry.terms))
    db.execute("INSERT INTO ids VALUES (?, ?, ?, ?, ?)", (scope, entry.id, entry.handle, entry.epoch, number))


def _note_promotion(db: sqlite3.Connection, scope: int, entry: Entry) -> bool:
    """False if it came before, and was forgotten since."""
    count = "SELECT coalesce(sum(times), 0) FROM forgettings WHERE scope = ? AND key IN ('', ?)"
    row = (scope, entry.promotion, db.execute(count, (scope, entry.key)).fetchone()[0])
    db.execute("INSERT OR IGNORE INTO promotions VALUES (?, ?, ?)", row)
    return not db.execute("SELECT 1 FROM promotions WHERE scope = ? AND digest = ? AND forgettings < ?", row).fetchone()


def _erase(db: sqlite3.Connection, numbers: list[tuple[int]]) -> None:
    select = "SELECT scope, terms FROM records CROSS JOIN search ON search.rowid = number WHERE number = ?"
    for scope, terms in [row for number in numbers for row in db.execute(select, number)]:
        add_to_totals(db, scope, -1, -len(terms.split()))
    db.executemany("DELETE FROM records WHERE number = ?", numbers)
    db.executemany("DELETE FROM search WHERE rowid = ?", numbers)
