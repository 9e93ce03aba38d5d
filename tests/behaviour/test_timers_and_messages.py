"""A waiting step holds no worker, and what it waits for is not lost, however early it comes."""

import asyncio

import pytest
from driving import claimed, crew_of, history, run
from support import running, until

from workmem_dist import Conflict, LeaseLost, NotFound, Retry, Step, TaskFailed

pytestmark = pytest.mark.anyio


async def parks(wait):
    with pytest.raises(LeaseLost):
        await wait


async def test_a_sleeping_step_holds_no_slot_and_says_why_it_waits(memory):
    async def agent(claim):
        await claim.sleep(claim.step.input)
        return claim.attempt

    task = await memory.create_task("Goal", [Step("long", input=3600), Step("short", input=0.3), Step("nap", input=-5)])
    async with running(crew_of(agent).work(memory, concurrency=1)):
        assert [await task.result(id, wait=30) for id in ("short", "nap")] == [2, 1]
        snapshot = await task.snapshot()
    assert snapshot.steps["long"].reason.startswith("sleeps until 2") and "1 step waits for a timer" in snapshot.reasons
    assert not any("question" in reason for reason in snapshot.reasons)
    with pytest.raises(Conflict, match="no open question"):
        await task.answer("long", "wake up")


async def test_sleeps_side_by_side_share_their_time_and_a_retry_repeats_none(memory):
    async def agent(claim):
        await asyncio.gather(claim.sleep(0.4), claim.sleep(0.3), claim.sleep(0.4))
        if claim.attempt == 2:
            raise Retry(0)

    task, _ = await run(memory, agent, [Step("a")])
    assert [event.type for event in await history(task)].count("step.waiting") == 1


async def test_messages_come_once_and_in_order_even_before_their_step_exists(memory):
    task = await memory.create_task("Goal", [Step("other")], keep_open=True)
    for value, step in (1, "late"), (2, None), ("x" * 40_000, "late"):
        await task.send("news", value, step=step)
    await task.add_steps([Step("late", role="late")])
    for _ in range(2):
        claim = await claimed(memory, "late")
        assert [await claim.receive("news") for _ in range(3)] == [1, 2, "x" * 40_000]
        await claim.release()
    assert await (await claimed(memory)).receive("news", timeout=0, default="none") == "none"


async def test_a_message_for_anyone_goes_to_the_step_that_has_waited_longest(memory):
    task = await memory.create_task("Goal", [Step("a"), Step("b")])
    first, second = await claimed(memory), await claimed(memory)
    await parks(second.receive("go")), await parks(first.receive("go"))
    assert (await task.snapshot()).steps["a"].reason == "waits for the message 'go'"
    await task.send("other"), await task.send("go", 7)
    claim = await claimed(memory)
    assert (claim.step.id, await claim.receive("go"), await memory.claim("default")) == ("b", 7, None)


async def test_a_redo_gets_its_messages_again(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await task.send("paid", 5)
    for _ in range(2):
        claim = await claimed(memory)
        await claim.complete(await claim.receive("paid"))
        assert await task.result("a") == 5
        await task.redo("a")


async def test_a_look_that_found_nothing_binds_only_the_work_that_followed_it(memory):
    task = await memory.create_task("Goal", [Step("a")])
    for expected in [None, None], [None, "turn left"]:
        claim = await claimed(memory)
        before = await claim.receive("steer", timeout=0)
        await claim.memo("turn", lambda: 1)
        assert [before, await claim.receive("steer", timeout=0)] == expected
        await claim.release()
        await task.send("steer", "turn left")


async def test_a_timeout_gives_the_default_and_a_retry_waits_anew(memory):
    async def agent(claim):
        answer = await claim.ask(f"Go, at attempt {claim.attempt}?", key="go", timeout=0.05, default="nobody")
        if (paid := await claim.receive("paid", timeout=0.2)) is None:
            await task.send("paid", 5)
            raise Retry(0)
        return [answer, paid]

    task = await memory.create_task("Goal", [Step("a")])
    async with running(crew_of(agent).work(memory)):
        assert (await task.wait(30)).results == {"a": ["nobody", 5]}
    assert [each.data["for"] for each in await history(task) if each.type == "wait.timed_out"] == ["answer", "message"]
    with pytest.raises(Conflict, match="has ended"):
        await task.send("paid")


async def test_waiting_for_a_result_ends_with_the_step_or_the_time(memory):
    task = await memory.create_task("Goal", [Step("a", retries=0)], keep_open=True)
    with pytest.raises(TimeoutError, match="is still ready"):
        await task.result("a", wait=0.05)
    waiting = asyncio.create_task(task.result("added", type=float, wait=30))
    await (await claimed(memory)).fail("it broke")
    with pytest.raises(NotFound, match="it broke"):
        await task.result("a", wait=30)
    await task.add_steps([Step("added")])
    await (await claimed(memory)).complete(3)
    assert repr(await waiting) == "3.0"


async def test_free_retries_cost_nothing_until_they_add_up_to_the_timeout(memory):
    def agent(claim):
        if claim.attempt <= claim.step.input:
            raise Retry(claim.step.input / 1000, reason="the provider is busy", free=True)

    steps = [Step("few", input=6, retries=0), Step("endless", input=400, retries=0, timeout=1)]
    task = await memory.create_task("Goal", steps)
    async with running(crew_of(agent).work(memory)):
        await until(task, "step.succeeded", "few")
        with pytest.raises(TaskFailed, match=r"endless.*the provider is busy.*used up the step's timeout"):
            await task.wait(30)


def test_a_free_retry_that_names_no_time_does_not_spin():
    retries = Retry("busy", free=True), Retry(0, free=True), Retry("busy"), Retry("busy", after=3)
    assert [retry.after for retry in retries] == [1, 0, 0, 3]


async def test_a_key_that_timed_out_is_asked_again_and_its_answer_then_holds(memory):
    async def agent(claim):
        return [await claim.ask("Go?", key="go", timeout=timeout, default="nobody") for timeout in (0, None, None)]

    task = await memory.create_task("Goal", [Step("a")])
    async with running(crew_of(agent).work(memory)):
        await until(task, "step.waiting", count=2)
        await task.answer("a", "yes")
        assert (await task.wait(30)).results == {"a": ["nobody", "yes", "yes"]}


async def test_the_event_of_a_wait_names_its_message(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await parks((await claimed(memory)).receive("paid"))
    assert [each.data["name"] for each in await history(task) if each.type == "step.waiting"] == ["paid"]
