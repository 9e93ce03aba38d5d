"""What holds for every wait, shown on questions."""

import asyncio

import pytest
from driving import claimed, history
from support import running

from workmem_dist import Coordinator, LeaseLost, Step

pytestmark = pytest.mark.anyio


def wait(claim, timeout=None):
    return claim.ask("Well?", timeout=timeout, default="default")


async def parked(memory, timeout=None):
    task = await memory.create_task("Goal", [Step("a")])
    with pytest.raises(LeaseLost, match="waits"):
        await wait(await claimed(memory), timeout)
    return task


async def test_a_deadline_delivers_the_default(memory):
    task = await parked(memory, 0.05)
    async with running(Coordinator(memory).run()):
        assert await wait(await claimed(memory), 0.05) == "default"
    assert sum(event.type == "step.waiting" for event in await history(task)) == 1


async def test_a_value_before_the_deadline_is_delivered(memory):
    task = await parked(memory, 600)
    assert await memory.claim("default") is None
    await task.answer("a", "given")
    assert await wait(await claimed(memory), 600) == "given"


async def test_an_entry_that_is_there_before_the_step_parks_is_not_lost(memory):
    task = await parked(memory)
    await task.answer("a", "early")
    claim = await claimed(memory)
    claim._transaction.journal._values = {}  # As if the entry had come after this attempt read its journal.
    with pytest.raises(LeaseLost):
        await wait(claim)
    assert (await task.summary()).counts == {"ready": 1}
    assert await wait(await claimed(memory)) == "early"


async def test_a_question_waits_for_an_effect_that_is_under_way(memory):
    task = await memory.create_task("Goal", [Step("a")])
    claim, begun, may_end = await claimed(memory), asyncio.Event(), asyncio.Event()

    async def pay(key):
        begun.set()
        await may_end.wait()
        return "paid"

    paying = asyncio.ensure_future(claim.once("pay", pay))
    await begun.wait()
    asking = asyncio.ensure_future(claim.ask("Well?"))
    for _ in range(10):
        assert (await task.summary()).counts == {"running": 1}
    may_end.set()
    assert await paying == "paid"
    with pytest.raises(LeaseLost, match="waits for an answer"):
        await asking
    await task.answer("a", "yes")
    assert await (await claimed(memory)).once("pay", pytest.fail) == "paid"
