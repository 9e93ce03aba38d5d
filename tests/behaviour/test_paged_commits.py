"""A commit that is too large for one call keeps every promise of a small one."""

import asyncio
from itertools import count

import pytest
from driving import claimed, history
from stored import Stored
from support import eventually, running

from workmem_dist import Conflict, Coordinator, InvalidValue, LeaseLost, PermanentError, Step
from workmem_dist.store.schema.keys import Field, Key
from workmem_dist.store.transport.server import Server

pytestmark = pytest.mark.anyio


def rows(value, start=0, stop=300, prefix="row"):
    return {f"{prefix}{n}": value for n in range(start, stop)}


async def staged(memory, facts):
    claim = await claimed(memory, lease=600)
    for key, value in facts.items():
        await claim.set(key, value)
    return claim


async def facts_of(task):
    return (await task.snapshot()).facts


@pytest.fixture
async def task(memory):
    task = await memory.create_task("Goal", [Step("a")], keep_open=True)
    yield task
    stored = await Stored.of(memory, task)
    async with running(Coordinator(memory).run()):

        async def pages_are_gone():
            return not await stored.call("HLEN", Key.blobs)

        await eventually(pages_are_gone)


async def test_a_reader_sees_all_or_nothing(memory, task):
    claim = await staged(memory, rows(1, stop=600))
    commit = asyncio.ensure_future(claim.complete("done"))
    while not commit.done():
        if await task.get("row0"):
            assert (await task.get("row599"), await task.result("a")) == (1, "done")
    await commit
    assert await facts_of(task) == rows(1, stop=600)
    assert sum(event.type == "fact.written" for event in await history(task)) == 600


async def test_a_conflict_on_the_last_page_lands_nothing(memory, task):
    claim = await staged(memory, rows(1))
    await claim.set("last", await claim.get("last", 0) + 1)
    await task.set("last", 5)
    with pytest.raises(Conflict, match="last"):
        await claim.complete()
    assert await facts_of(task) == {"last": 5}
    assert (await claimed(memory)).attempt == 2


async def test_a_stale_update_on_the_last_page_is_applied_again(memory, task):
    claim = await staged(memory, rows(1))
    await claim.increment("runs")
    await claim.update("last", lambda n: n + 1, default=0)
    await task.set("last", 5)
    await claim.complete()
    assert await facts_of(task) == rows(1) | {"last": 6, "runs": 1}


async def test_an_invalid_write_on_the_last_page_lands_nothing_and_keeps_the_claim(memory, task):
    claim = await staged(memory, rows(1))
    await claim.increment("last")
    await task.set("last", "text")
    with pytest.raises(InvalidValue, match="last"):
        await claim.complete()
    assert await facts_of(task) == {"last": "text"}
    await claim.set("last", 1)
    await claim.complete()
    assert await facts_of(task) == rows(1) | {"last": 1}


async def test_a_coordinator_finishes_the_commit_of_a_sender_that_died(memory, task, monkeypatch):
    stored, claim = await Stored.of(memory, task), await staged(memory, rows(1, stop=600))
    died, returned, calls, send = asyncio.Event(), asyncio.Event(), count(), Server.run

    async def run(self, name, keys, args, *payloads, **options):
        if name == "advance" and args["reports"] and next(calls) == 1:
            died.set()
            await returned.wait()
        return await send(self, name, keys, args, *payloads, **options)

    async def is_free():
        return await stored.call("HGET", Key.task, Field.condition) == "sound"

    monkeypatch.setattr(Server, "run", run)
    commit = asyncio.ensure_future(claim.complete("done"))
    await died.wait()
    assert not await is_free()
    async with running(Coordinator(memory).run()):
        await eventually(is_free)  # A read through the task would carry the commit on by itself.
    assert (await facts_of(task), await task.result("a")) == (rows(1, stop=600), "done")
    returned.set()
    await commit
    assert (await task.fact("row0")).version == 1


@pytest.mark.parametrize("again", [rows(2, stop=3), rows(2, 150, 450), {}], ids=["fewer", "other", "none"])
async def test_a_redo_replaces_every_earlier_write(memory, task, again):
    await task.set("row299", "before")
    await (await staged(memory, rows(1))).complete()
    await task.redo("a")
    await (await staged(memory, again)).complete()
    assert await facts_of(task) == {"row299": "before"} | again


async def test_a_redo_that_fails_retracts_every_write(memory, task):
    await (await staged(memory, rows(1))).complete()
    await task.redo("a")
    await (await staged(memory, rows(2))).fail(PermanentError("no"))
    assert await facts_of(task) == {}


@pytest.mark.parametrize("by", ["planner", "operator"])
async def test_many_steps_wait_for_an_added_one(memory, task, by):
    targets = list(rows(None, stop=400))
    await task.add_steps([Step(id, role="target", after=["a"]) for id in targets])
    claim = await claimed(memory, lease=600)
    await (claim if by == "planner" else task).add_steps([Step("first")], before=targets)
    await claim.complete()
    first = await claimed(memory)
    assert await memory.claim("target") is None
    assert (await task.summary()).counts == {"succeeded": 1, "running": 1, "blocked": 400}
    await first.complete("ahead")
    assert await (await claimed(memory, "target")).inputs() == {"a": None, "first": "ahead"}


async def test_more_facts_than_the_limit_are_refused(memory, task):
    claim = await staged(memory, rows(1, stop=20_001))
    with pytest.raises(InvalidValue, match="20,001 facts, over the limit of 20,000"):
        await claim.complete()
    assert await facts_of(task) == {}


@pytest.mark.heavy
@pytest.mark.parametrize("url", ["real"], indirect=True)
async def test_as_many_facts_as_the_limit_land(memory, task):
    await (await staged(memory, rows(1, stop=20_000))).complete()
    assert await facts_of(task) == rows(1, stop=20_000)


@pytest.mark.timeout(400)  # fakeredis is slow at 6,000 calls
@pytest.mark.heavy
@pytest.mark.parametrize("increments", [900, 3000])
async def test_a_redo_among_many_increments_sees_those_before_it(memory, task, increments):
    async def add():
        for _ in range(increments):
            await task.increment("n")

    await add()
    claim = await claimed(memory)
    await claim.set("n", await claim.get("n") * 2)
    await claim.complete()
    await add()
    await task.redo("a")
    claim = await claimed(memory)
    assert await claim.get("n") == increments
    await claim.set("n", 7)
    await claim.complete()
    assert await task.get("n") == 7 + increments


@pytest.mark.parametrize("key", ["row0", "row299"])
async def test_an_effect_rests_on_every_one_of_many_reads(memory, key):
    task = await memory.create_task("Goal", [Step("a")], facts=rows(1))
    claim = await claimed(memory, lease=600)
    for name in rows(1):
        await claim.get(name)
    await claim.once("pay", lambda key: "paid")
    await claim.release()
    assert (await task.correct(key, 2)).relied == ["a"]
    assert (await task.snapshot()).steps["a"].status == "waiting"


@pytest.mark.parametrize("key", ["row0", "row299"])
async def test_no_effect_begins_after_one_of_many_reads_is_corrected(memory, key):
    task = await memory.create_task("Goal", [Step("a")], facts=rows(1))
    claim, calls = await claimed(memory, lease=600), []
    for name in rows(1):
        await claim.get(name)
    await task.correct(key, 2)
    with pytest.raises(LeaseLost, match="a value that it read has changed"):
        await claim.once("pay", calls.append)
    assert calls == []
