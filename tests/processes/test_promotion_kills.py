"""Coordinator processes are killed at each point of a promotion."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest
from leaks import assert_tasks_leave_no_keys
from support import running

from workmem_dist import Coordinator, Step, connect
from workmem_dist.coordinator.promotion import RECORDS_A_BATCH

pytestmark = pytest.mark.anyio

FACTS = {f"fact-{number}": f"finding {number}" for number in range(RECORDS_A_BATCH + 1)}
MARKED = FACTS | {"solve": "refunded"}
# What each death must leave behind, which shows that it came where it says: records, session turns, status.
POINTS = {
    "before the add": (0, 0, "promoting"),
    "inside the add": (3, 0, "promoting"),
    "between batches": (RECORDS_A_BATCH, 0, "promoting"),
    "after the add": (len(MARKED), 0, "promoting"),
    "before the final write": (len(MARKED), 1, "promoting"),
    "after the final write": (len(MARKED), 1, "succeeded"),
}


@pytest.fixture(params=["redis", "sqlite"])
async def memory(request, deployment, url, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKMEM_URL", url)
    monkeypatch.setenv("WORKMEM_NAMESPACE", namespace)
    monkeypatch.setenv("WORKMEM_LONG_TERM", "redis" if request.param == "redis" else f"sqlite:///{tmp_path}/kept.db")
    async with connect() as memory:
        yield memory
        await assert_tasks_leave_no_keys(memory, deployment)


@pytest.fixture
async def task(memory):
    task = await memory.create_task("Solve it", [Step("solve", promote=True)], scope="acme", session="chat")
    claim = await memory.claim("default", wait=20)
    for key, value in FACTS.items():
        await claim.set(key, value, promote=True)
    await claim.set("scratch", "not marked")
    await claim.complete("refunded")
    return task


async def die(point, memory, task):
    program = Path(__file__).with_name("dying_coordinator.py")
    process = await asyncio.create_subprocess_exec(sys.executable, program, point, "coordinator")
    try:
        assert await asyncio.wait_for(process.wait(), 30) == -signal.SIGKILL
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    count, turns, status = POINTS[point]
    if point == "inside the add" and os.environ["WORKMEM_LONG_TERM"] != "redis":
        count = 0  # SQLite rolls the batch back
    assert len([record async for record in memory.export_records()]) == count
    assert len(await memory.session("chat").history()) == turns
    assert (await task.snapshot()).status == status


async def assert_promoted_once(memory, task):
    async with running(Coordinator(memory).run()):
        await task.wait(30)
    records = [record async for record in memory.export_records()]
    assert sorted((record.key, record.value) for record in records) == sorted(MARKED.items())
    (turn,) = await memory.session("chat").history()
    assert sorted(turn.text.splitlines()) == sorted(f"{key}: {value}" for key, value in MARKED.items())
    assert [event.type async for event in task.events()].count("task.promoted") == 1


@pytest.mark.parametrize("point", ["inside the add", "before the final write"])
async def test_a_survivor_finishes_the_promotion(point, memory, task):
    await die(point, memory, task)
    await assert_promoted_once(memory, task)


async def test_one_coordinator_after_another_dies_at_each_point(memory, task):
    for point in POINTS:
        await die(point, memory, task)
    await assert_promoted_once(memory, task)
