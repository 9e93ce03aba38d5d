"""The PostgreSQL store's tables, which live in the schema `workmem` and are made on first use."""

from typing import Any

import psycopg

Db = psycopg.AsyncConnection[tuple[Any, ...]]

SCHEMA_VERSION = 2
_LOCK = int.from_bytes(b"workmem")
TOMBSTONE_TABLES = """
    -- Each promotion's digest, with how often its key and its scope had been forgotten when it first came.
    CREATE TABLE workmem.promotions (
        scope bigint, digest text, forgettings bigint NOT NULL, PRIMARY KEY (scope, digest)
    );
    -- The empty key stands for the whole scope.
    CREATE TABLE workmem.forgettings (scope bigint, key text, times bigint NOT NULL, PRIMARY KEY (scope, key))
"""
ARRIVALS_INDEX = "CREATE INDEX ON workmem.records (scope, number)"
_TABLES = f"""
    CREATE SCHEMA IF NOT EXISTS workmem;
    CREATE TABLE workmem.schema_version AS SELECT {SCHEMA_VERSION} AS version;
    -- Writers of a scope take turns by locking its row.
    -- `owner` is its namespace, and `name` a digest. `records` and `terms` are totals.
    CREATE TABLE workmem.scopes (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, owner text NOT NULL, name text NOT NULL,
        records bigint NOT NULL DEFAULT 0, terms bigint NOT NULL DEFAULT 0, UNIQUE (owner, name)
    );
    -- Each lexeme of `search` starts with its scope's id, so a search meets no other scope.
    CREATE TABLE workmem.records (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, scope bigint NOT NULL, key text NOT NULL,
        at bigint NOT NULL, value text NOT NULL, terms integer NOT NULL, search tsvector NOT NULL, body text NOT NULL
    );
    ALTER TABLE workmem.records ALTER search SET STORAGE MAIN;
    CREATE INDEX ON workmem.records (scope, key, at, number);
    {ARRIVALS_INDEX};
    CREATE INDEX ON workmem.records USING gin (search) WITH (gin_pending_list_limit = 512);
    -- Every id ever added, with the record that stands for it: its own, or one that had the same value.
    -- A promoted id outlives a forgotten record, with number 0.
    CREATE TABLE workmem.ids (
        scope bigint, id text, handle text NOT NULL, epoch bigint NOT NULL, number bigint NOT NULL,
        PRIMARY KEY (scope, id)
    );
    CREATE INDEX ON workmem.ids (handle, epoch);
    CREATE INDEX ON workmem.ids (number);
    -- The lowest epoch of each handle that may still add.
    CREATE TABLE workmem.fences (scope bigint, handle text, epoch bigint NOT NULL, PRIMARY KEY (scope, handle));
    {TOMBSTONE_TABLES};
    CREATE TABLE workmem.unembedded (
        number bigint PRIMARY KEY REFERENCES workmem.records ON DELETE CASCADE, scope bigint NOT NULL
    );
    CREATE INDEX ON workmem.unembedded (scope, number)
"""
_VECTOR_TABLES = """
    CREATE TABLE workmem.dimensions (namespace text PRIMARY KEY, size integer NOT NULL);
    CREATE TABLE workmem.embeddings (
        number bigint PRIMARY KEY REFERENCES workmem.records ON DELETE CASCADE, scope bigint NOT NULL,
        embedding vector NOT NULL
    );
    ALTER TABLE workmem.embeddings ALTER embedding SET STORAGE MAIN;
    CREATE INDEX ON workmem.embeddings (scope)
"""
# For the rest of the transaction, pgvector's type and operators are found wherever it was installed.
FIND_PGVECTOR = """
    SELECT set_config('search_path', extnamespace::regnamespace::text, true) FROM pg_extension WHERE extname = 'vector'
"""


async def rows(db: Db, statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    return await (await db.execute(statement, values)).fetchall()


async def make_tables(db: Db) -> int:
    """Returns the version of the tables, which may have been there before."""
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise psycopg.DatabaseError(f"the database's encoding is {encoding}, and must be UTF8")
    if await lacks_table(db, "schema_version"):
        await db.execute(_TABLES)
    [(version,)] = await rows(db, "SELECT max(version) FROM workmem.schema_version")
    if not 1 <= version <= SCHEMA_VERSION:
        raise psycopg.DatabaseError(f"it has schema version {version}, and this code reads {SCHEMA_VERSION}")
    return int(version)


async def make_vector_tables(db: Db) -> None:
    if await lacks_table(db, "embeddings"):
        try:
            await db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        except (psycopg.NotSupportedError, psycopg.ProgrammingError, psycopg.errors.UndefinedFile) as error:
            raise psycopg.DatabaseError(
                f"embed= needs pgvector: install it and run CREATE EXTENSION vector as a superuser ({error})"
            ) from None
        await db.execute(f"{FIND_PGVECTOR}; {_VECTOR_TABLES}")


async def lacks_table(db: Db, table: str) -> bool:
    """Of racing processes, one makes the table while the others wait here for its commit."""
    await db.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    return not await rows(db, "SELECT FROM pg_tables WHERE schemaname = 'workmem' AND tablename = %s", [table])
