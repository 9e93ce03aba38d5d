"""Choosing a long-term store, and what is particular to SQLite's file."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from test_long_term_stores import add, record, values

from workmem_dist.errors import InvalidValue, Unavailable
from workmem_dist.longterm import open_store, store_name
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server

pytestmark = pytest.mark.anyio


def store_in_process(setting=None):
    return open_store(setting, Server(parse_address("memory://")), Keys("test", 1), "test")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("key", [None, "zzqkey"])
async def test_forgotten_text_is_gone_from_the_files(tmp_path, journal, key):
    store, path = store_in_process(), tmp_path / ".workmem/long-term.db"
    await add(store, record("plan", "gold", scope="other"))
    with closing(sqlite3.connect(path)) as onlooker:
        onlooker.execute(f"PRAGMA journal_mode = {journal}").fetchall()
        onlooker.execute("SELECT * FROM scopes").fetchall()
        for n in range(6):
            await add(store, record("zzqkey", f"xxsecret{n} " * 900, n), record(f"k{n}", n, scope="other"))
        assert any(b"xxsecret" in file.read_bytes() for file in path.parent.iterdir())
        assert await store.forget("acme", key) == 6
        left = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert [word for word in (b"xxsecret", b"zzqkey", b"acme") if word in left] == []


def test_a_users_object_chooses_the_store():
    setting = SimpleNamespace(name="mine", bind=lambda namespace: f"store of {namespace}")
    assert store_in_process(setting) == "store of test"
    assert store_name(setting, Server(parse_address("memory://"))) == "mine"


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "workmem_dist.longterm.postgres", None)
    with pytest.raises(InvalidValue, match=r"workmem-dist\[postgres\]"):
        store_in_process("postgres://me:secret@localhost/x")


async def test_the_default_in_process_is_a_file_made_by_the_first_write(tmp_path, monkeypatch):
    store = store_in_process()
    assert await values(store, "plan") == []
    assert not (tmp_path / ".workmem").exists()
    name = store_name(None, Server(parse_address("memory://")))
    assert name == f"sqlite://{tmp_path}/.workmem/long-term.db"
    monkeypatch.chdir(tmp_path.parent)
    await add(store, record("plan", "gold"))
    assert await values(store_in_process(name), "plan") == ["gold"]


def test_the_default_on_a_server_is_that_server():
    assert store_name(None, Server(parse_address("redis://:secret@localhost"))) == "redis"


@pytest.mark.parametrize("setting", ["mysql://me:secret@db/x", "redis://:secret@db", "sqlite://secret", "sqlite:///"])
def test_an_unknown_setting_is_refused_without_its_password(setting):
    with pytest.raises(InvalidValue, match="long-term store must be") as refusal:
        store_in_process(setting)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [("user_version = 3", "schema version 3"), ("application_id = 0", "another program"), (None, "not a database")],
)
async def test_a_file_that_is_not_this_store_is_left_alone(tmp_path, change, cause):
    store, path = store_in_process(), tmp_path / ".workmem/long-term.db"
    await add(store, record("plan", "gold"))
    if change:
        with closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA {change}")
    else:
        path.write_text("my shopping list")
    before = path.read_bytes()
    with pytest.raises(Unavailable, match=cause):
        await add(store, record("plan", "silver"))
    with pytest.raises(Unavailable, match=cause):
        await values(store, "plan")
    assert path.read_bytes() == before


WRITER = """
import asyncio, datetime, pathlib
from workmem_dist.longterm.sqlite_store import SqliteStore
from workmem_dist.model.records import Record
store = SqliteStore(pathlib.Path(".workmem/long-term.db"), "test")
for n in range(20):
    asyncio.run(store.add({str(n): Record("count", n, "acme", None, datetime.datetime.now(datetime.UTC))}))
"""


async def test_processes_share_a_new_file():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(await values(store_in_process(), "count", limit=100)) == list(range(20))
