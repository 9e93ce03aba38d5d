"""Skips, workers and waits for the tests."""

import asyncio
import os
import re
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from rig.servers import Node

ROOT = Path(__file__).resolve().parents[1]


def require(found, what):
    """Skips for want of `what`, except in CI, which must run everything."""
    if not found:
        (pytest.fail if os.environ.get("WORKMEM_TEST_NO_SKIPS") else pytest.skip)(f"needs {what}")
    return found


@contextmanager
def real_server(folder, port, *options):
    with Node(folder, *options, port=port) as node:
        yield node.url


@asynccontextmanager
async def running(*coroutines):
    """Runs workers or coordinators beside the block, and fails if one of them did."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


async def until(source, type, step_id=None, count=1):
    """The `count`th event of this type from a task or a memory."""
    async with asyncio.timeout(30):
        async for event in source.events():
            if event.type == type and step_id in (None, event.step_id):
                count -= 1
                if not count:
                    return event
    raise AssertionError(f"the task ended without {type}")


async def eventually(look):
    """The first true value of `look()`, for a state that no event announces."""
    async with asyncio.timeout(30):
        while not (found := await look()):
            await asyncio.sleep(0.02)
    return found


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
