import pytest

from workmem_dist.store.transport import server


@pytest.fixture
def short_patience(monkeypatch):
    """Callers give up after their least number of tries."""
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 0)
