import pytest
from scripted_model import scripted_model

from workmem_dist import connect


@pytest.fixture(scope="module")
def model():
    with scripted_model() as model:
        yield model


@pytest.fixture
async def memory(real_url, namespace):
    async with connect(real_url, namespace=namespace) as memory:
        yield memory
