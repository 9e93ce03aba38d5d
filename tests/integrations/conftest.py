import pytest
from scripted_model import scripted_model


@pytest.fixture(scope="module")
def model():
    with scripted_model() as model:
        yield model


@pytest.fixture
def local_model(model, monkeypatch):
    """Points the frameworks in this process at the scripted model."""
    for name, value in model.environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def url(real_url):
    return real_url
