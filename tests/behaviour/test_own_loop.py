"""`memory.claim`, for agents that run their own loop."""

import asyncio
import random

import pytest
from driving import claimed, statuses
from support import running, until

from workmem_dist import Coordinator, InvalidValue, LeaseLost, Step, connect

pytestmark = pytest.mark.anyio


async def test_a_claim_holds_the_step_as_it_was_given(memory):
    step = Step("a", "Do it", role="r", input={"n": [1]}, retries=5, timeout=None, priority=3, allow_failure=True)
    task = await memory.create_task("Goal", [step])
    assert await memory.claim("other", wait=0.05) is None
    claim = await claimed(memory, "r")
    assert (claim.task_id, claim.step, claim.attempt, claim.deps) == (task.id, step, 1, None)


async def test_a_waiting_claim_gets_a_step_that_comes_later(memory):
    waiting = asyncio.ensure_future(claimed(memory, "second"))
    await memory.create_task("Goal", [Step("a"), Step("b", role="second", after=["a"])])
    await (await claimed(memory)).complete(7)
    assert await (await waiting).inputs() == {"a": 7}


async def test_racing_claims_get_a_step_each(memory):
    await memory.create_task("Goal", [Step(f"s{n}") for n in range(5)])
    claims = await asyncio.gather(*(memory.claim("default") for _ in range(12)))
    assert sorted(claim.step.id for claim in claims if claim) == [f"s{n}" for n in range(5)]


async def test_the_first_result_stands(memory):
    task = await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    await claim.increment("n")
    await asyncio.gather(claim.complete("first"), claim.complete("first"))
    await claim.complete("second")
    await claim.release()
    for late in (claim.fail("late"), claim.set("n", 9), claim.note("late")):
        with pytest.raises(LeaseLost):
            await late
    outcome = await task.wait(timeout=0)
    assert (outcome.results, outcome.facts) == ({"a": "first"}, {"n": 1})


async def test_release_costs_no_retry_and_drops_staged_writes(memory):
    task = await memory.create_task("Goal", [Step("a", retries=0)])
    for _ in range(7):
        claim = await claimed(memory)
        await claim.increment("n")
        await claim.release()
    await (await claimed(memory)).complete()
    assert (await task.wait(timeout=0)).facts == {}


async def test_a_refused_result_leaves_the_claim_usable(memory):
    task = await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    with pytest.raises(InvalidValue):
        await claim.complete(float("inf"))
    await claim.complete(1)
    assert await task.result("a") == 1


async def test_closing_the_connection_hands_claims_back(memory, url, namespace):
    task = await memory.create_task("Goal", [Step("a", retries=0)])
    async with connect(url, namespace=namespace) as other:
        claim = await claimed(other)
        assert await statuses(task) == {claim.step.id: "running"}
    assert await statuses(task) == {"a": "ready"}


@pytest.mark.parametrize("successor_finished", [False, True])
async def test_a_claim_past_its_timeout_can_write_nothing(memory, successor_finished):
    task = await memory.create_task("Goal", [Step("a", timeout=0.05)])
    stale = await claimed(memory)
    await stale.set("by", "stale")
    async with running(Coordinator(memory).run()):
        await until(task, "step.retrying")
    successor = await claimed(memory)
    if successor_finished:
        await successor.complete("successor")
    for write in (stale.note("late"), stale.complete("stale")):
        with pytest.raises(LeaseLost):
            await write
    await successor.complete("successor")
    outcome = await task.wait(timeout=0)
    assert (successor.attempt, outcome.results, outcome.facts) == (2, {"a": "successor"}, {})


async def test_a_dropped_claim_is_taken_back_at_no_cost_to_retries(memory):
    task = await memory.create_task("Goal", [Step("a", retries=0)])
    await claimed(memory, lease=0.1)
    async with running(Coordinator(memory).run()):
        await until(task, "step.lost")
    assert (await claimed(memory)).attempt == 2


@pytest.mark.parametrize("bad", [{"roles": []}, {"wait": -1}, {"lease": 0}])
async def test_bad_arguments_are_refused_by_name(memory, bad):
    with pytest.raises(InvalidValue, match=next(iter(bad))):
        await memory.claim(**{"roles": "default"} | bad)


async def test_a_commit_is_seen_through_with_no_worker_or_coordinator(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await (await memory.claim("default")).complete(large := random.Random(0).randbytes(600_000).hex())
    assert (await task.wait(0)).results == {"a": large}
