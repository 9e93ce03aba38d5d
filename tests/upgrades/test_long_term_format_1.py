"""Long-term stores that format 1 wrote open whole, however their migration is interrupted."""

import asyncio
import gzip
import itertools
import json
import signal
import sqlite3
import sys
import uuid
from contextlib import closing, suppress

import psycopg
import pytest
from long_term_sample import ACME, FOLDER, FORGOTTEN, GONE, KEPT, NAMESPACE, ODD, PROMOTED, SHARED, embed, record
from postgres_server import shared_postgres_url
from support import require

from workmem_dist.errors import WorkmemError
from workmem_dist.longterm import open_store, postgres_migration, sqlite_migration
from workmem_dist.longterm.postgres import PostgresStore
from workmem_dist.longterm.protocol import MigratingStore, Origin
from workmem_dist.model.terms import record_terms
from workmem_dist.store.long_term import entry
from workmem_dist.store.migrations.long_term import migrate_long_term
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server

pytestmark = pytest.mark.anyio


def sample(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Old:
    """A store with the sample in format 1."""

    def __init__(self, server, url, setting, namespace):
        self.server, self.url, self.setting, self.namespace = server, url, setting, namespace
        self.keys, self.opened = Keys(namespace, 1), []

    def open(self):
        self.opened.append(open_store(self.setting, self.server, self.keys, self.namespace))
        return self.opened[-1]

    async def migrate(self, progress=lambda _: None):
        if self.setting == "redis":
            await migrate_long_term(self.server, self.keys, progress)
        if isinstance(store := self.open(), MigratingStore):
            await store.migrate(progress)
        return store

    async def call(self, command, name, *arguments):
        return await self.server.call(self.keys.prefix + name, command, self.keys.prefix + name, *arguments)

    async def load_redis(self):
        for name, (kind, held) in json.loads(sample("redis.json")).items():
            if kind == "string":
                await self.call("SET", name, held)
            elif kind == "set":
                await self.call("SADD", name, *held)
            else:
                pairs = held.items() if kind == "hash" else ((int(score), member) for member, score in held.items())
                await self.call("HSET" if kind == "hash" else "ZADD", name, *itertools.chain(*pairs))
        return self

    async def everything(self):
        """All that a scan finds, as text."""
        if self.setting.startswith("sqlite"):
            with open(self.setting.removeprefix("sqlite://"), encoding="latin-1") as file:
                return file.read()
        if self.setting != "redis":
            tables = sql(self.setting, "SELECT tablename FROM pg_tables WHERE schemaname = 'workmem'")
            return str([sql(self.setting, f"TABLE workmem.{table}") for (table,) in tables])
        read = {"string": ["GET"], "hash": ["HGETALL"], "set": ["SMEMBERS"], "zset": ["ZRANGE", 0, -1]}
        found = {}
        for route in range(64 if self.server.clustered else 1):
            for key in await self.server.call(str(route), "KEYS", f"{self.keys.prefix}*"):
                command, *arguments = read[await self.server.call(key, "TYPE", key)]
                found[key] = await self.server.call(key, command, key, *arguments)
        return str(found)


@pytest.fixture(params=["real", "fake", "sqlite", "postgres"])
async def old(request, tmp_path, namespace, monkeypatch):
    for migration in (sqlite_migration, postgres_migration):
        monkeypatch.setattr(migration, "BATCH", 2)
    url = request.getfixturevalue("real_url") if request.param == "real" else f"memory://{uuid.uuid4().hex}"
    server = Server(parse_address(url))
    await server.open()
    if request.param == "sqlite":
        (tmp_path / "records.db").write_bytes(sample("sqlite.db"))
        old = Old(server, url, f"sqlite://{tmp_path}/records.db", NAMESPACE)
    elif request.param == "postgres":
        shared, name = shared_postgres_url(request.config), f"test_{uuid.uuid4().hex}"
        require(sql(shared, "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"), "pgvector")
        sql(shared, f"CREATE DATABASE {name}")
        old = Old(server, url, shared.removesuffix("postgres") + name, NAMESPACE)
        sql(old.setting, sample("postgres.sql"))
    else:
        old = await Old(server, url, "redis", namespace).load_redis()
    yield old
    for store in old.opened:
        await store.close()
    await server.close()


def on(*stores):
    return pytest.mark.parametrize("old", stores, indirect=True)


async def values(store, query, scope=ACME):
    return [found.value for found in await store.search(query, [scope], 5)]


async def assert_whole(old, store):
    """Uses up the sample."""
    assert sorted([one async for one in store.export()], key=repr) == sorted(KEPT, key=repr)
    assert await values(store, "tariff") == ["silver", "gold"]
    assert await values(store, "tariff", ODD) == [{"a": [1]}]
    # Ids stay taken, fences hold, and a new record gets a number of its own.
    await store.add({"0": record("tariff", "taken", 5), "new": record("tariff", "bronze", 2)})
    await store.add({"late": record("tariff", "fenced", 6)}, Origin("reopened:a", 0))
    await store.add({"x": FORGOTTEN}, Origin("first:a", 0))
    assert await values(store, "tariff") == ["bronze", "silver", "gold"]
    assert await values(store, "x", GONE) == []
    # What format 1 promoted gets a tombstone.
    assert await store.forget(ACME, "policy") == 1
    await store.supersede(ACME, Origin("first:a", 1))
    await store.add({"again": PROMOTED}, Origin("first:a", 1))
    assert await values(store, "refund Hermes") == [SHARED.value]
    await store.supersede(ACME, Origin("second:a", 1))
    assert await values(store, "Hermes") == []

    assert "printer" in await old.everything()
    assert [await store.forget(scope) for scope in (ACME, ODD)] == [4, 1]
    left = await old.everything()
    names = [ACME, GONE, "{x}", *(scope.encode().hex() for scope in (ACME, GONE, ODD))]
    assert [word for word in (*names, "tariff", "printer", "Hermes", "ticket-17", "first:a") if word in left] == []


async def test_the_sample_is_whole_and_a_second_migration_changes_nothing(old):
    reports = []
    await old.migrate(reports.append)
    assert reports
    await assert_whole(old, await old.migrate())


@on("sqlite", "postgres")
async def test_the_first_use_migrates(old):
    await assert_whole(old, old.open())


async def test_racing_migrations_agree(old):
    stores = await asyncio.gather(*(old.migrate() for _ in range(4)))
    await assert_whole(old, stores[0])


async def test_the_index_is_made_again_from_the_bodies(old, monkeypatch):
    def new_terms(key, value, goal):
        return [term.replace("gold", "amber") for term in record_terms(key, value, goal)] + ["extra"]

    monkeypatch.setattr(entry, "record_terms", new_terms)
    store = await old.migrate()
    assert [await values(store, word) for word in ("gold", "amber")] == [[], ["gold"]]
    assert len(await values(store, "extra")) == 5
    await assert_whole(old, store)
    if old.setting.startswith("postgres"):
        assert sql(old.setting, "SELECT DISTINCT records, terms FROM workmem.scopes") == [(0, 0)]


@on("postgres")
async def test_embeddings_are_kept(old):
    texts = []
    store = PostgresStore(old.setting, embed=lambda batch: texts.extend(batch) or embed(batch)).bind(NAMESPACE)
    old.opened.append(store)
    assert (await values(store, "reimburse"))[0] == PROMOTED.value
    assert texts == ["reimburse"]


class Killed(BaseException):
    pass


class Halting:
    """A server that runs `halt` before its `nth` script or command that writes."""

    def __init__(self, server, nth, halt):
        self.routes, self.scan, self._server, self._left, self._halt = server.routes, server.scan, server, nth, halt

    async def _count(self):
        self._left -= 1
        if self._left == 0:
            await self._halt()

    async def call(self, key, command, *arguments, **options):
        if command in ("SADD", "SREM", "UNLINK"):
            await self._count()
        return await self._server.call(key, command, *arguments, **options)

    async def run(self, *arguments):
        await self._count()
        return await self._server.run(*arguments)


@on("real")
async def test_redis_halted_before_each_write(old):
    """Another process finishes from there and forgets every scope. The first then wakes, and brings nothing back."""
    for nth in itertools.count(1):
        fresh, halted = await Old(old.server, old.url, "redis", f"{old.namespace}-{nth}").load_redis(), []

        async def halt(fresh=fresh, halted=halted):
            halted.append(True)
            await assert_whole(fresh, await fresh.migrate())

        await migrate_long_term(Halting(old.server, nth, halt), fresh.keys, lambda _: None)
        if not halted:
            break
        left = await fresh.everything()
        assert [word for word in ("tariff", "-----", ACME, ACME.encode().hex()) if word in left] == []
    assert nth > 25


@on("sqlite", "postgres")
async def test_a_process_for_each_batch(old):
    def die(report):
        raise Killed

    for deaths in itertools.count():  # noqa: B007
        with suppress(Killed):
            store = await old.migrate(die)
            break
    assert deaths > 8
    await assert_whole(old, store)


DYING = """
import asyncio, itertools, os, signal, sys
from workmem_dist.longterm import open_store, postgres_migration, sqlite_migration
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.migrations import long_term
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server

def die_in_second(original, calls=itertools.count(1)):
    return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 2 else original(*args)

async def main(url, setting, namespace):
    for module in (long_term, postgres_migration, sqlite_migration):
        module.promotion_digest, module.BATCH = die_in_second(module.promotion_digest), 2
    server, keys = Server(parse_address(url)), Keys(namespace, 1)
    await server.open()
    if setting == "redis":
        await long_term.migrate_long_term(server, keys, print)
    await open_store(setting, server, keys, namespace).migrate(print)

asyncio.run(main(*sys.argv[1:]))
"""


@on("real", "sqlite", "postgres")
async def test_a_kill_inside_a_batch(old):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", DYING, old.url, old.setting, old.namespace)
    assert await process.wait() == -signal.SIGKILL
    await assert_whole(old, await old.migrate())


async def test_what_format_1_does_first_fails_from_the_first_report_on(old):
    async def assert_shut_out():
        if old.setting == "redis":
            scope = f"long-term:{{{ACME.encode().hex()}}}:"
            hashes = [("HGET", scope + name, "x") for name in ("fences", "totals", "records", "bodies")]
            for command in [("SADD", "long-term:scopes", "x"), ("ZCARD", scope + "versions"), *hashes]:
                with pytest.raises(WorkmemError, match="WRONGTYPE"):
                    await old.call(*command)
        elif old.setting.startswith("sqlite"):
            with closing(sqlite3.connect(old.setting.removeprefix("sqlite://"))) as db:
                assert db.execute("PRAGMA user_version").fetchone() == (2,)
        else:
            with pytest.raises(psycopg.errors.UndefinedColumn):
                sql(old.setting, "SELECT id FROM workmem.scopes WHERE namespace = 'sample'")

    def die(report):
        raise Killed

    with pytest.raises(Killed):
        await old.migrate(die)
    await assert_shut_out()
    await old.migrate()
    await assert_shut_out()


@pytest.mark.parametrize("key", [None, "policy"])
@pytest.mark.parametrize("withdrawn_first", [False, True])
async def test_only_the_same_task_key_and_value_stay_forgotten(old, key, withdrawn_first):
    store, promoted = await old.migrate(), record("policy", "credit", scope="new")
    await store.add({"id": promoted}, Origin("task:a", 0))
    if withdrawn_first:
        await store.supersede("new", Origin("task:a", 1))
    await store.forget("new", key)
    for epoch in (1, 2):
        await store.supersede("new", Origin("task:a", epoch))
        changed = record("policy", "voucher", 1, "new")
        await store.add({"other id": promoted, "changed": changed}, Origin("task:a", epoch))
        assert await values(store, "policy", "new") == ["voucher"]
        await store.forget("new", "another key")
    await store.add({"id": promoted}, Origin("task:b", 0))
    assert await values(store, "policy", "new") == ["voucher", "credit"]
