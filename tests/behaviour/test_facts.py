"""Versioned facts: at once through a task, staged through a claim."""

import asyncio

import pytest
from driving import claimed, run, statuses

from workmem_dist import Conflict, Fact, InvalidValue, NotFound, Retry, Step

pytestmark = pytest.mark.anyio


@pytest.fixture
async def task(memory):
    return await memory.create_task("Goal", [Step("a", retries=0), Step("b", retries=0)], facts={"n": 1})


async def test_each_fact_has_its_own_version_and_author(memory, task):
    assert [await task.set("other", n) for n in range(3)] == [1, 2, 3]
    assert await task.fact("n") == Fact(1, 1, None)
    claim = await claimed(memory)
    await claim.set("n", 5)
    await claim.complete()
    assert await task.fact("n") == Fact(5, 2, "a")


async def test_if_version_lets_one_writer_win(task):
    writes = [task.set("n", value, if_version=1) for value in range(8)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 7
    assert await task.fact("n") == Fact(outcomes.index(2), 2, None)
    with pytest.raises(Conflict, match="version 2"):
        await task.set("n", 0, if_version=0)
    assert await task.set("new", 0, if_version=0) == 1


async def test_unset_differs_from_none_and_never_reuses_a_version(task):
    await task.set("none", None)
    await task.unset("n")
    assert (await task.get("none", "default"), await task.get("n", "default")) == (None, "default")
    assert (await task.snapshot()).facts == {"none": None}
    with pytest.raises(NotFound):
        await task.fact("n")
    assert await task.set("n", 1, if_version=0) == 3


async def test_concurrent_changes_through_a_task_all_count(task):
    async def change(number):
        await task.update("updated", lambda seen: {**seen, str(number): True}, default={})
        await task.increment("counted")
        await task.append("listed", number)

    await asyncio.gather(*map(change, range(20)))
    facts = (await task.snapshot()).facts
    assert (len(facts["updated"]), facts["counted"], sorted(facts["listed"])) == (20, 20, list(range(20)))


@pytest.mark.parametrize(
    ("start", "amounts", "total"),
    [
        (2**53, [1, 1, 1], 2**53 + 3),
        (2**63 - 1, [2**63, 10**40], 2**64 - 1 + 10**40),
        (-(10**30), [10**30, -1], -1),
        (9_999_999_999_999, [9_999_999_999_999], 19_999_999_999_998),
        (5, [-5], 0),
        (0, [0.1, 0.2], 0.3),
        (1, [-1.5], -0.5),
        (1.5, [0.5], 2.0),
        (0, [1e-7, 1e-7], 2e-7),
        (1e22, [1e22], 2e22),
        (0, [1e22, 1], 1e22),
    ],
)
async def test_increments_are_exact_through_a_task_and_a_claim(memory, task, start, amounts, total):
    await task.set("direct", start)
    await task.set("staged", start)
    claim = await claimed(memory)
    for amount in amounts:
        returned = await task.increment("direct", amount)
        await claim.increment("staged", amount)
    seen = await claim.get("staged")
    await claim.complete()
    found = [returned, seen, await task.get("direct"), await task.get("staged")]
    assert list(map(repr, found)) == [repr(total)] * 4


async def test_a_total_too_large_for_a_float_is_refused(memory, task):
    await task.set("large", 1.5e308)
    with pytest.raises(InvalidValue, match="'large'"):
        await task.increment("large", 1.5e308)
    for keys in (["large"], ["new", "new"]):
        claim = await claimed(memory)
        for key in keys:
            await claim.increment(key, 1.5e308)
        with pytest.raises(InvalidValue, match="too large"):
            await claim.complete()
    assert await task.increment("large", -0.5e308) == 1e308


async def test_a_change_of_the_wrong_kind_is_refused(task):
    await task.set("text", "1")
    for said, change in [
        ("not a number", task.increment("text")),
        ("not a list", task.append("n", 1)),
        ("not by str", task.increment("n", "1")),
        ("not by bool", task.increment("n", True)),
        ("nan", task.increment("n", float("nan"))),
        ("function", task.update("n", 2)),
    ]:
        with pytest.raises(InvalidValue, match=said):
            await change
    assert (await task.snapshot()).facts == {"n": 1, "text": "1"}


async def test_append_follows_set_and_unset(task):
    await task.append("list", [1])
    await task.append("list", None)
    assert await task.get("list") == [[1], None]
    await task.set("list", ["x"])
    await task.append("list", "y\tz")
    assert await task.get("list") == ["x", "y\tz"]
    await task.unset("list")
    await task.append("list", 0)
    assert await task.get("list") == [0]


async def test_staged_writes_are_private_until_they_land_with_the_result(memory, task):
    claim, other = await claimed(memory), await claimed(memory)
    await claim.unset("n")
    await claim.set("set", [1])
    await claim.append("set", 2)
    await claim.increment("counted", 2)
    assert await claim.update("counted", lambda n: n * 10) is None
    assert await claim.get("counted") == 20
    await claim.append("listed", "x")
    await claim.constrain("Be brief")
    expected = {"set": [1, 2], "counted": 20, "listed": ["x"]}
    assert {key: await claim.get(key) for key in [*expected, "n"]} == expected | {"n": None}
    before = await task.snapshot()
    assert (before.facts, before.constraints, await other.get("set")) == ({"n": 1}, {}, None)
    await claim.complete()
    after = await task.snapshot()
    assert (after.facts, after.constraints) == (expected, {"Be brief": False})


async def test_one_refused_write_keeps_the_whole_commit_out(memory, task):
    claim = await claimed(memory)
    await claim.set("fine", 1)
    await claim.append("n", 1)
    with pytest.raises(InvalidValue, match="'n'"):
        await claim.complete("result")
    assert ((await task.snapshot()).facts, (await statuses(task))["a"]) == ({"n": 1}, "running")


async def test_an_update_is_applied_again_without_rerunning_the_step(memory, task):
    claim = await claimed(memory)
    await claim.update("n", lambda n: n * 2)
    await claim.increment("n")
    await task.set("n", 10)
    await claim.complete()
    assert (await task.get("n"), (await task.snapshot()).steps["a"].attempts) == (21, 1)


async def test_get_then_set_runs_again_at_no_cost_if_the_fact_moved(memory, task):
    claim = await claimed(memory)
    await claim.set("n", await claim.get("n") + 1)
    await claim.increment("runs")
    await task.set("n", 10)
    with pytest.raises(Conflict, match="'n'"):
        await claim.complete()
    assert (await task.snapshot()).facts == {"n": 10}
    again = await claimed(memory)
    assert (again.step.id, again.attempt, await again.get("n")) == ("a", 2, 10)


async def test_a_blind_set_and_a_mere_get_do_not_conflict(memory, task):
    writer, reader = await claimed(memory), await claimed(memory)
    await writer.set("n", "blind")
    await reader.set("copy", await reader.get("n"))
    await task.set("n", 10)
    await writer.complete()
    await reader.complete()
    assert (await task.wait(timeout=0)).facts == {"n": "blind", "copy": 1}


async def test_appended_items_are_in_commit_order(memory, task):
    first, second = await claimed(memory), await claimed(memory)
    for claim, item in [(first, 1), (second, 2), (first, 3)]:
        await claim.append("list", item)
    await second.complete()
    await first.complete()
    assert await task.get("list") == [2, 1, 3]


async def test_forty_parallel_steps_that_get_then_set_end_at_forty(memory):
    async def agent(claim):
        await claim.set("n", await claim.get("n", 0) + 1)

    _, outcome = await run(memory, agent, [Step(f"s{n}", retries=0) for n in range(40)], concurrency=40)
    assert (outcome.status, outcome.facts) == ("succeeded", {"n": 40})


async def test_steps_that_fail_after_writing_count_once(memory):
    async def agent(claim):
        await claim.increment("counted")
        await claim.append("listed", claim.step.input)
        await claim.update("updated", lambda n: n + 1, default=0)
        if claim.attempt == 1 and claim.step.input % 3 == 0:
            raise Retry

    _, outcome = await run(memory, agent, [Step(f"s{n}", input=n) for n in range(45)])
    facts = outcome.facts
    assert (facts["counted"], facts["updated"], sorted(facts["listed"])) == (45, 45, list(range(45)))


async def test_constraints_keep_their_order_when_met(memory):
    task = await memory.create_task("Goal", constraints=["Zeroth", "First"])
    await task.constrain("Second")
    await task.constrain("Zeroth", met=True)
    assert list((await task.snapshot()).constraints.items()) == [("Zeroth", True), ("First", False), ("Second", False)]
