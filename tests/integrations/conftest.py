import pytest
from scripted_model import scripted_model


@pytest.fixture(scope="module")
def model():
    with scripted_model() as model:
        yield model


@pytest.fixture
def url(real_url):
    return real_url
