"""The records in long_term_format_1/, and the program that wrote them.

Run it with commit 33abd3c first on PYTHONPATH, and the URLs of an empty Redis and an empty PostgreSQL database.
"""

import asyncio
import gzip
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import redis

from workmem_dist import connect
from workmem_dist.longterm.postgres import PostgresStore
from workmem_dist.longterm.protocol import Origin
from workmem_dist.model.records import Record

FOLDER = Path(__file__).with_name("long_term_format_1")
NAMESPACE, ACME, ODD, GONE = "sample", "acme-corp", "é {x}", "gone-corp"


def record(key, value, day=0, scope=ACME):
    return Record(key, value, scope, "ticket-17", datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=day), "Settle it")


STANDING = [record("tariff", "gold"), record("tariff", "silver", 1), record("tariff", {"a": [1]}, scope=ODD)]
LARGE = record("manual", "printer " + "-" * 600_000)
PROMOTED, SHARED, FORGOTTEN = record("policy", "refund in full"), record("carrier", "Hermes"), record("x", 1, 0, GONE)
KEPT = [*STANDING, LARGE, PROMOTED, SHARED]


def embed(texts):
    return [[float("refund" in text or "reimburse" in text), 0.1] for text in texts]


async def fill(store):
    await store.add({str(n): one for n, one in enumerate([*STANDING, LARGE])})
    await store.add({"policy": PROMOTED, "carrier": SHARED, "x": FORGOTTEN}, Origin("first:a", 0))
    await store.add({"carrier": SHARED}, Origin("second:a", 0))
    await store.add({"draft": record("draft", "withdrawn")}, Origin("reopened:a", 0))
    await store.supersede(ACME, Origin("reopened:a", 1))
    await store.forget(GONE)


def redis_contents(client, prefix):
    """Each key without the prefix, with its type and what it holds."""
    read = {
        "string": client.get,
        "hash": client.hgetall,
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    kinds = {key: client.type(key) for key in sorted(client.keys(f"{prefix}long-term:*"))}
    return {key.removeprefix(prefix): [kind, read[kind](key)] for key, kind in kinds.items()}


async def main(redis_url, postgres_url):
    with tempfile.TemporaryDirectory() as folder:
        for setting in (f"sqlite://{folder}/records.db", PostgresStore(postgres_url, embed=embed)):
            async with connect("memory://", namespace=NAMESPACE, long_term=setting) as memory:
                await fill(memory._services.long_term)
        files = {"sqlite.db": Path(folder, "records.db").read_bytes()}
    async with connect(redis_url, namespace=NAMESPACE) as memory:
        await fill(memory._services.long_term)
    client = redis.Redis.from_url(redis_url, decode_responses=True)
    files["redis.json"] = json.dumps(redis_contents(client, f"workmem:{NAMESPACE}:")).encode()
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", postgres_url]).splitlines()
    files["postgres.sql"] = b"\n".join(line for line in dump if not line.startswith((b"\\", b"--", b"SET ")))
    for name, content in files.items():
        (FOLDER / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
