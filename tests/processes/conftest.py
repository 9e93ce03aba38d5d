"""These tests need a real server, which processes can share."""

from pathlib import Path

import pytest

from rig.fleet import Fleet


@pytest.fixture
def url(real_url):
    return real_url


@pytest.fixture
async def fleet(url, namespace):
    async with Fleet(url, namespace, "process_crew:crew", Path(__file__).parent) as fleet:
        yield fleet
