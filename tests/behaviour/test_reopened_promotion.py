"""What a task promoted, and its deletion, are taken back when it is reopened."""

import asyncio

import pytest
from driving import claimed, crew_of, ending, run
from support import running, until

from workmem_dist import Coordinator, PermanentError, Step

pytestmark = pytest.mark.anyio
PRICE = [Step("price", promote=True)]


async def price(claim):
    rate = await claim.get("rate")
    if rate < 0:
        raise PermanentError("no such rate")
    await claim.set("currency", "euro", promote=True)
    return 100 * rate


async def recalled(memory, key):
    return [record.value for record in await memory.recall(key) if record.key == key]


async def corrected(memory, rate):
    task, _ = await run(memory, price, PRICE, facts={"rate": 2})
    assert await recalled(memory, "price") == [200]
    await task.correct("rate", rate)
    async with running(crew_of(price).work(memory)):
        return await ending(task)


async def test_recall_after_a_correction_gives_only_the_new_value(memory):
    assert (await corrected(memory, 3)).status == "succeeded"
    assert await recalled(memory, "price") == [300]
    assert await recalled(memory, "currency") == ["euro"]


async def test_a_reopened_task_that_fails_leaves_no_record(memory):
    assert (await corrected(memory, -1)).status == "failed"
    assert await recalled(memory, "price") == await recalled(memory, "currency") == []


async def test_a_promotion_that_began_before_the_correction_does_not_land(memory, monkeypatch):
    task = await memory.create_task("Goal", PRICE, facts={"rate": 2})
    store = type(memory._services.long_term)
    add, began, go_on = store.add, asyncio.Event(), asyncio.Event()

    async def slow_add(*args, **options):
        began.set()
        await go_on.wait()
        await add(*args, **options)

    monkeypatch.setattr(store, "add", slow_add)
    async with running(crew_of(price).work(memory)), asyncio.timeout(30):
        await began.wait()
        await task.correct("rate", 3)
        await until(task, "step.succeeded", count=2)
        go_on.set()
        await task.wait()
    assert await recalled(memory, "price") == [300]


async def test_a_task_reopened_before_its_retention_ends_is_not_deleted(memory):
    task, later = [await memory.create_task("Goal", [Step("s", role=role)], retention=1) for role in "ab"]
    for role in "ab":
        await (await claimed(memory, role)).complete("first")
    await task.wait(timeout=30)
    await task.redo("s")
    claim = await claimed(memory, "a")
    async with running(Coordinator(memory).run()):
        assert (await until(memory, "task.deleted")).task_id == later.id
        assert (await task.snapshot()).status == "running"
        await claim.complete("second")
        assert (await task.wait(timeout=30)).results == {"s": "second"}
