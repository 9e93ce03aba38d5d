"""What a failed attempt costs, and when the next one comes."""

import asyncio

import pytest
from driving import claimed, history, run

from workmem_dist import PermanentError, Retry, Step

pytestmark = pytest.mark.anyio


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


async def test_a_retry_sees_the_last_error_and_none_of_its_writes(memory):
    async def agent(claim):
        await claim.increment("runs")
        if claim.attempt == 1:
            await claim.set("half-done", True)
            raise ValueError("the total was negative")
        return (await claim.context(2000)).text

    task, outcome = await run(memory, agent, [Step("a")])
    assert "the total was negative" in outcome.results["a"]
    step = (await task.snapshot()).steps["a"]
    assert (outcome.facts, outcome.errors, step.attempts, step.error) == ({"runs": 1}, {}, 2, None)


@pytest.mark.parametrize(
    ("error", "retries", "attempts", "said"),
    [
        (KeyError("total"), 0, 1, "KeyError: 'total'"),
        (Retry("busy"), 3, 4, "busy"),
        (Retry("busy", after=-1), 1, 2, "busy"),
        (PermanentError("no such order"), 3, 1, "no such order"),
        (SystemExit(2), 0, 1, "SystemExit"),
        (ValueError("long " * 10_000), 0, 1, "ValueError: long"),
        (Unprintable(), 0, 1, "Unprintable"),
        (Retry("busy", after="30"), 0, 1, "after must be a number"),
        (Retry("busy", after=float("nan")), 0, 1, "after must be a number"),
    ],
    ids=["plain", "retry", "overdue", "permanent", "exit", "long", "unprintable", "after-text", "after-nan"],
)
async def test_a_step_fails_with_its_error_once_its_retries_are_spent(memory, error, retries, attempts, said):
    async def agent(claim):
        raise error

    task, outcome = await run(memory, agent, [Step("a", retries=retries, timeout=5)])
    assert (outcome.status, (await task.snapshot()).steps["a"].attempts) == ("failed", attempts)
    assert said in outcome.errors["a"] and len(outcome.errors["a"]) <= 1000


async def test_an_error_with_a_lone_surrogate_is_stored(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await (await claimed(memory)).fail("no file \udcff")
    assert (await task.snapshot()).steps["a"].error == "no file \ufffd"


async def test_a_result_with_no_json_form_fails_the_step_by_path(memory):
    async def agent(claim):
        await claim.set("written", True)
        return {"total": object()}

    _, outcome = await run(memory, agent, [Step("a", retries=0)])
    assert "result['total']" in outcome.errors["a"] and outcome.facts == {}


async def test_backoff_doubles_and_is_waited_out(memory):
    task = await memory.create_task("Goal", [Step("a")])
    for _ in range(3):
        await (await claimed(memory)).fail("not yet")
    events = await history(task)
    retries = [event for event in events if event.type == "step.retrying"]
    due = [int(event.data["retry_at"]) for event in retries]
    started = [round(event.at.timestamp() * 1000) for event in events if event.type == "step.started"]
    # Both ends of each span are the server's own stamps.
    assert due[0] - started[0] >= 250 and due[1] - started[1] >= 500
    assert started[1] >= due[0] and started[2] >= due[1]


async def test_retry_after_holds_the_step_back_and_says_so(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await (await claimed(memory)).fail(Retry("rate limited", after=3600))
    assert await memory.claim("default") is None
    reason = (await task.snapshot()).steps["a"].reason
    assert "backing off" in reason and "rate limited" in reason
    assert await task.cancel()
    assert (await task.summary()).counts == {"cancelled": 1}


async def test_a_hung_handler_is_cancelled_at_its_timeout_and_spends_a_retry(memory):
    cancelled = []

    async def agent(claim):
        try:
            await claim.increment("runs")
            await asyncio.Event().wait()
        finally:
            cancelled.append(claim.attempt)

    task, outcome = await run(memory, agent, [Step("a", timeout=0.3, retries=1)])
    assert "timed out" in outcome.errors["a"] and outcome.facts == {}
    assert cancelled and (await task.snapshot()).steps["a"].attempts == 2
