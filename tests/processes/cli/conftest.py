import pytest
from leaks import assert_no_task_keys

from workmem_dist import sync


@pytest.fixture
def memory(isolated_environment, deployment, namespace, monkeypatch):
    """A blocking connection to the namespace that the commands use."""
    monkeypatch.setenv("WORKMEM_URL", deployment.url)
    monkeypatch.setenv("WORKMEM_NAMESPACE", namespace)
    with sync.connect() as memory:
        yield memory
        for summary in memory.tasks():
            memory.task(summary.id).delete()
        assert_no_task_keys(memory, deployment)
