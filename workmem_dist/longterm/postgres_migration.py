"""Brings a PostgreSQL database from format 1 to format 2, in short transactions that any process may carry on.

Records are changed in place, so their embeddings stay.
"""

from anyio import to_thread

from workmem_dist.longterm.postgres_schema import (
    ARRIVALS_INDEX,
    SCHEMA_VERSION,
    TOMBSTONE_TABLES,
    Db,
    lacks_table,
    make_tables,
    rows,
)
from workmem_dist.longterm.postgres_search import to_tsvector
from workmem_dist.store.long_term.entry import promotion_digest, terms_of

BATCH = 200
# Format 1 reads the version only once. But each of its calls starts by naming `scopes.namespace`, so renaming
# that column waits for the transactions under way, and fails all later ones.
_BEGIN = f"""
    ALTER TABLE workmem.scopes RENAME namespace TO owner;
    {TOMBSTONE_TABLES};
    -- The last record that was indexed again, and the last id whose promotion was noted.
    CREATE TABLE workmem.migration AS SELECT 0::bigint AS number, 0::bigint AS scope, ''::text AS id;
    UPDATE workmem.schema_version SET version = {SCHEMA_VERSION}
"""
# Ends with the record that passes a mebibyte.
_BODIES = """
    SELECT number, scope, body FROM (
        SELECT *, sum(octet_length(body)) OVER (ORDER BY number) - octet_length(body) AS bytes_before FROM (
            SELECT number, scope, body FROM workmem.records WHERE number > (SELECT number FROM workmem.migration)
            ORDER BY number LIMIT %s
        ) AS following
    ) AS measured WHERE bytes_before < 1048576 ORDER BY number
"""
_INDEX = """
    WITH counted AS (
        UPDATE workmem.scopes SET terms = scopes.terms - old.terms + %(terms)s FROM workmem.records AS old
        WHERE old.number = %(number)s AND id = old.scope AND old.terms <> %(terms)s
    )
    UPDATE workmem.records SET terms = %(terms)s, search = %(search)s::tsvector
    WHERE number = %(number)s AND search <> %(search)s::tsvector
"""
_IDS = """
    SELECT ids.scope, id, handle, key, value FROM workmem.ids LEFT JOIN workmem.records USING (number)
    WHERE (ids.scope, id) > (%s, %s) ORDER BY ids.scope, id LIMIT %s
"""


async def migrate_some(db: Db) -> str | None:
    """Does one batch and says what it was. None if the tables are ready, which a new database's are at once."""
    if await make_tables(db) < SCHEMA_VERSION:
        await db.execute(_BEGIN)
        return "closed to older processes"
    if await lacks_table(db, "migration"):
        return None
    return await _index(db) or await _note_promotions(db) or await _finish(db)


async def _index(db: Db) -> str | None:
    if not (records := await rows(db, _BODIES, [BATCH])):
        return None
    indexed = await to_thread.run_sync(lambda: [(number, scope, terms_of(body)) for number, scope, body in records])
    await db.cursor().executemany(
        _INDEX, ({"number": n, "terms": len(terms), "search": to_tsvector(scope, terms)} for n, scope, terms in indexed)
    )
    last = records[-1][0]
    await db.execute("UPDATE workmem.migration SET number = %s", [last])
    return f"indexed up to record {last:,}"


async def _note_promotions(db: Db) -> str | None:
    [after] = await rows(db, "SELECT scope, id FROM workmem.migration")
    if not (ids := await rows(db, _IDS, [*after, BATCH])):
        return None
    noted = [(scope, promotion_digest(handle, key, value)) for scope, _, handle, key, value in ids if handle and key]
    await db.cursor().executemany("INSERT INTO workmem.promotions VALUES (%s, %s, 0) ON CONFLICT DO NOTHING", noted)
    await db.execute("UPDATE workmem.migration SET scope = %s, id = %s", ids[-1][:2])
    return f"noted {len(noted):,} promotions"


async def _finish(db: Db) -> str:
    await db.execute(f"{ARRIVALS_INDEX}; DROP TABLE workmem.migration")
    return f"at format {SCHEMA_VERSION}"
