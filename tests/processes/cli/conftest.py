import asyncio

import pytest
from leaks import assert_tasks_leave_no_keys

from workmem_dist import connect, sync


@pytest.fixture
def memory(isolated_environment, deployment, namespace, monkeypatch):
    """A blocking connection to the namespace that the commands use."""

    async def check():
        async with connect(deployment.url, namespace=namespace) as memory:
            await assert_tasks_leave_no_keys(memory, deployment)

    monkeypatch.setenv("WORKMEM_URL", deployment.url)
    monkeypatch.setenv("WORKMEM_NAMESPACE", namespace)
    with sync.connect() as memory:
        yield memory
    asyncio.run(check())
