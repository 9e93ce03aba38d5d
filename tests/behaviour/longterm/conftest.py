"""Every long-term store, as a fixture."""

import uuid

import pytest
from postgres_server import shared_postgres_url

from workmem_dist.longterm import open_store
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server


@pytest.fixture(params=["real", "fake", "sqlite", "postgres"])
async def store_of(request, tmp_path):
    url = request.getfixturevalue("real_url") if request.param == "real" else f"memory://{uuid.uuid4().hex}"
    setting = f"sqlite://{tmp_path}/records.db" if request.param == "sqlite" else "redis"
    if request.param == "postgres":
        setting = shared_postgres_url(request.config)
    server = Server(parse_address(url))
    await server.open()
    opened = []

    def store_of(namespace):
        opened.append(open_store(setting, server, Keys(namespace, 1), namespace))
        return opened[-1]

    yield store_of
    for store in opened:
        await store.close()
    await server.close()


@pytest.fixture
def store(store_of, namespace):
    return store_of(namespace)
