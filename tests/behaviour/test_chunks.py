"""Redis holds no more of bulky values than the data needs."""

import random

import pytest
from driving import claimed
from stored import Stored

from workmem_dist import Conflict, LeaseLost, Step
from workmem_dist.store.schema.keys import Key

pytestmark = pytest.mark.anyio


def text(seed, size=100_000):
    return random.Random(seed).randbytes(size // 2).hex()


async def held(memory, task):
    return sum(map(len, await (await Stored.of(memory, task)).call("HVALS", Key.blobs)))


async def test_versions_of_a_large_fact_share_chunks(memory):
    items = [text(n, 100) for n in range(1000)]
    task = await memory.create_task("Goal", facts={"items": items})
    first = await held(memory, task)
    for n in range(20):
        await task.update("items", lambda old, n=n: [*old[: n * 50], n, *old[n * 50 :]])
        items.insert(n * 50, n)
    assert await task.get("items") == items
    assert 100_000 < first < await held(memory, task) < 3 * first  # Whole copies would take 21 times as much.


@pytest.mark.parametrize("end", ["conflict", "failure", "loss"])
async def test_an_attempt_that_does_not_land_leaves_no_chunks(memory, end):
    task = await memory.create_task("Goal", [Step("a")], facts={"kept": text(0)}, keep_open=True)
    before, claim = await held(memory, task), await claimed(memory)
    await claim.set("new", text(1))
    await claim.set("copy", text(0))
    await claim.set("n", await claim.get("n", 0) + 1) if end == "conflict" else await claim.increment("n")
    await task.set("n", "text")
    if end == "loss":
        await task.skip("a")
    with pytest.raises({"conflict": Conflict, "failure": ValueError, "loss": LeaseLost}[end]):
        await claim.complete(text(2))
    if end == "failure":
        await claim.fail("it broke")
    assert await held(memory, task) == before
    assert await task.get("kept") == text(0)


async def test_a_refused_write_leaves_no_chunks(memory):
    task = await memory.create_task("Goal", facts={"n": 1})
    with pytest.raises(Conflict):
        await task.set("n", text(0), if_version=0)
    assert await held(memory, task) == 0


async def test_chunks_go_with_an_attempt_that_is_lost_after_its_upload(memory):
    async def die(report):
        raise ConnectionError

    task = await memory.create_task("Goal", [Step("a")], keep_open=True)
    claim = await claimed(memory)
    send, claim._transaction._send = claim._transaction._send, die
    with pytest.raises(ConnectionError):
        await claim.complete(text(0))
    claim._transaction._send = send
    assert await held(memory, task) > 100_000
    await task.skip("a")
    assert await held(memory, task) == 0
