"""Every test that takes `url` or `memory` runs on fakeredis and on a real server.

WORKMEM_TEST_TOPOLOGY=single|sentinel|cluster runs them on that deployment alone.
"""

import os
import uuid

import pytest
from topologies import TOPOLOGIES
from vocabulary import provide_vocabulary

from workmem_dist import connect

TOPOLOGY = os.environ.get("WORKMEM_TEST_TOPOLOGY")


@pytest.fixture(scope="session", autouse=True)
def vocabulary():
    provide_vocabulary()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    for name in ("WORKMEM_URL", "WORKMEM_NAMESPACE", "WORKMEM_LONG_TERM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_url(tmp_path_factory):
    """One server for the session. Tests keep apart by `namespace`."""
    with TOPOLOGIES[TOPOLOGY or "single"](tmp_path_factory.mktemp("redis")) as deployment:
        yield deployment.url


@pytest.fixture(params=["real"] if TOPOLOGY else ["fake", "real"])
def url(request):
    return request.getfixturevalue("real_url") if request.param == "real" else f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
async def memory(url, namespace):
    async with connect(url, namespace=namespace) as memory:
        yield memory
