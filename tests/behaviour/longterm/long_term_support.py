"""Short ways to fill and ask a long-term store."""

import uuid
from datetime import UTC, datetime, timedelta

from workmem_dist.model.records import Record

START = datetime(2026, 3, 1, 12, 0, 0, 123456, tzinfo=UTC)


def record(key, value, day=0, scope="acme", goal=None):
    return Record(key, value, scope, "task-1", START + timedelta(days=day), goal, "step-1", "writer")


async def add(store, *records):
    await store.add({uuid.uuid4().hex: one for one in records})


async def values(store, query, scopes=("acme",), limit=5):
    return [found.value for found in await store.search(query, scopes, limit)]
