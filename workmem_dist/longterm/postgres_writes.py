"""What changes a scope on PostgreSQL. The caller's transaction holds the scope's row locked."""

from workmem_dist.longterm.postgres_schema import Db, rows
from workmem_dist.longterm.postgres_search import to_tsvector
from workmem_dist.longterm.protocol import Origin
from workmem_dist.store.long_term.entry import Entry, digest

BATCH = 200

# Records may arrive out of date order, so the value is compared with the next one too.
_INSERT = """
    WITH forgotten AS (
        SELECT coalesce(sum(times), 0) AS times FROM workmem.forgettings
        WHERE scope = %(scope)s AND key IN ('', %(key)s)
    ), wanted AS (
        SELECT WHERE NOT EXISTS (SELECT FROM workmem.ids WHERE scope = %(scope)s AND id = %(id)s) AND NOT EXISTS (
            SELECT FROM workmem.fences WHERE scope = %(scope)s AND handle = %(handle)s AND epoch > %(epoch)s
        ) AND NOT EXISTS (
            SELECT FROM workmem.promotions, forgotten
            WHERE scope = %(scope)s AND digest = %(promotion)s AND forgettings < times
        )
    ), noted AS (
        INSERT INTO workmem.promotions SELECT %(scope)s, %(promotion)s, times FROM wanted, forgotten
        WHERE %(handle)s <> '' ON CONFLICT DO NOTHING
    ), same AS (
        SELECT number FROM ((
            SELECT number, value FROM workmem.records WHERE scope = %(scope)s AND key = %(key)s AND at <= %(at)s
            ORDER BY at DESC, number DESC LIMIT 1
        ) UNION ALL (
            SELECT number, value FROM workmem.records WHERE scope = %(scope)s AND key = %(key)s AND at > %(at)s
            ORDER BY at, number LIMIT 1
        )) AS neighbours WHERE value = %(value)s LIMIT 1
    ), added AS (
        INSERT INTO workmem.records (scope, key, at, value, terms, search, body)
        SELECT %(scope)s, %(key)s, %(at)s, %(value)s, %(terms)s, %(search)s::tsvector, %(body)s
        FROM wanted WHERE NOT EXISTS (SELECT FROM same) RETURNING number, terms
    ), queued AS (
        INSERT INTO workmem.unembedded SELECT number, %(scope)s FROM added
    ), counted AS (
        UPDATE workmem.scopes SET records = records + 1, terms = scopes.terms + added.terms
        FROM added WHERE id = %(scope)s
    )
    INSERT INTO workmem.ids SELECT %(scope)s, %(id)s, %(handle)s, %(epoch)s, number
    FROM wanted, (TABLE same UNION ALL SELECT number FROM added) AS record
"""
# This makes a tombstone of each promotion so far.
_COUNT_FORGETTING = """
    INSERT INTO workmem.forgettings SELECT scope, %s, 1 FROM workmem.promotions WHERE scope = %s LIMIT 1
    ON CONFLICT (scope, key) DO UPDATE SET times = forgettings.times + 1
"""
_ERASE = """
    WITH erased AS (
        DELETE FROM workmem.records WHERE number = ANY(%s::bigint[])
        AND NOT EXISTS (SELECT FROM workmem.ids WHERE number = records.number) RETURNING terms
    )
    UPDATE workmem.scopes SET records = records - (SELECT count(*) FROM erased),
        terms = terms - (SELECT coalesce(sum(terms), 0) FROM erased) WHERE id = %s
"""


async def lock_scope(db: Db, namespace: str, scope: str) -> int:
    """The scope's id. It is made if it is new."""
    upsert = (
        "INSERT INTO workmem.scopes (owner, name) VALUES (%s, %s)"
        " ON CONFLICT (owner, name) DO UPDATE SET records = scopes.records RETURNING id"
    )
    return int((await rows(db, upsert, [namespace, digest(scope)]))[0][0])


async def insert(db: Db, scope: int, entries: list[Entry]) -> None:
    values = (
        entry._asdict()
        | {"scope": scope, "promotion": entry.promotion}
        | {"terms": len(entry.terms), "search": to_tsvector(scope, entry.terms)}
        for entry in entries
    )
    await db.cursor().executemany(_INSERT, values)


async def withdraw(db: Db, scope: int, origin: Origin) -> None:
    fence = (scope, digest(origin.handle), origin.epoch)
    await db.execute(
        "INSERT INTO workmem.fences VALUES (%s, %s, %s)"
        " ON CONFLICT (scope, handle) DO UPDATE SET epoch = greatest(fences.epoch, excluded.epoch)",
        fence,
    )
    delete = "DELETE FROM workmem.ids WHERE scope = %s AND handle = %s AND epoch < %s RETURNING number"
    await db.execute(_ERASE, ([number for (number,) in await rows(db, delete, fence)], scope))


async def forget_some(db: Db, scope: int, key: str | None) -> int:
    await db.execute(_COUNT_FORGETTING, ("" if key is None else digest(key), scope))
    of_key, keys = ("", []) if key is None else ("AND key = %s", [digest(key)])
    select = f"SELECT number FROM workmem.records WHERE scope = %s {of_key} LIMIT {BATCH}"
    numbers = [number for (number,) in await rows(db, select, [scope, *keys])]
    await db.execute("DELETE FROM workmem.ids WHERE number = ANY(%s::bigint[]) AND handle = ''", [numbers])
    await db.execute("UPDATE workmem.ids SET number = 0 WHERE number = ANY(%s::bigint[])", [numbers])
    await db.execute(_ERASE, (numbers, scope))
    return len(numbers)
