"""Changing is not correcting."""

from collections import Counter

import pytest
from driving import claimed, crew_of, ending, statuses, whole
from support import running

from workmem_dist import Conflict, Correction, Step

pytestmark = pytest.mark.anyio


async def test_a_correction_redoes_readers_and_then_only_what_changes(memory):
    runs = Counter()

    async def agent(claim):
        runs[claim.step.id] += 1
        if claim.step.input:
            value = await claim.get(claim.step.input)
            await claim.increment("total", value)
            return value > 0 if claim.step.id == "sign" else value
        return await claim.inputs()

    steps = [Step("usd", input="usd"), Step("eur", input="eur"), Step("sign", input="usd")]
    steps += [Step("report", after=["usd", "eur"]), Step("same", after=["sign"])]
    task = await memory.create_task("Convert", steps, facts={"usd": 1, "eur": 10})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        assert await task.correct("usd", 1) == Correction([], [])
        assert await task.correct("usd", 2, dry_run=True) == Correction(["usd", "sign"], ["report", "same"])
        assert await task.get("usd") == 1
        await task.correct("usd", 2)
        outcome = await task.wait(30)
    assert runs == {"usd": 2, "sign": 2, "report": 2, "eur": 1, "same": 1}
    assert (outcome.results["report"], outcome.facts["total"]) == ({"usd": 2, "eur": 10}, 14)
    assert await whole(task, "earlier:usd") == "[1]"


async def test_steps_that_read_a_value_before_it_moved_on_stand(memory):
    task = await memory.create_task("Move", [Step("old"), Step("new", after=["old"])], facts={"rate": 1})
    for value in 2, 2:
        claim = await claimed(memory)
        await claim.complete(await claim.get("rate"))
        await task.set("rate", value)
    assert (await task.correct("rate", 3)).relied == ["new"]
    assert await statuses(task) == {"old": "succeeded", "new": "ready"}


@pytest.mark.parametrize("read", ["get", "context", "read"])
async def test_a_running_step_that_read_the_wrong_value_cannot_commit(memory, read):
    task = await memory.create_task("Race", [Step("a", retries=0)], facts={"rate": 1})
    claim = await claimed(memory)
    await {
        "get": lambda: claim.get("rate"),
        "context": lambda: claim.context(500),
        "read": lambda: claim.read("fact:rate"),
    }[read]()
    await task.correct("rate", 2)
    with pytest.raises(Conflict, match="rate"):
        await claim.complete("wrong")
    claim = await claimed(memory)
    await claim.complete(await claim.get("rate"))
    assert (await task.wait(30)).results == {"a": 2}


async def test_a_step_relies_on_what_its_context_showed_and_on_nothing_else(memory):
    task = await memory.create_task("Look", [Step("a")], facts={"seen": 1, "hidden": 1})
    await task.increment("count")
    claim = await claimed(memory)
    assert "count" in (await claim.context(500, exclude=["hidden"])).text
    await claim.complete()
    assert [(await task.correct(key, 9, dry_run=True)).relied for key in ("seen", "hidden", "count")] == [
        ["a"],
        [],
        ["a"],
    ]


async def test_a_redone_update_starts_from_the_value_before_it(memory):
    runs = Counter()

    async def agent(claim):
        runs[claim.step.id] += 1
        part = await claim.get("middle") if claim.step.id == "b" else claim.step.id
        await claim.update("trail", lambda trail: trail + part)

    task = await memory.create_task("Trail", [Step(name) for name in "abc"], facts={"trail": ">", "middle": "x"})
    async with running(crew_of(agent).work(memory, concurrency=1)):
        assert (await task.wait(30)).facts["trail"] == ">axc"
        await task.correct("middle", "y")
        assert (await task.wait(30)).facts["trail"] == ">ayc"
        assert runs == {"a": 1, "b": 2, "c": 2}
        await task.correct("trail", "#")
        assert (await task.wait(30)).facts["trail"] == "#ayc"


async def test_a_redo_does_not_see_what_its_dependants_wrote(memory):
    async def agent(claim):
        if claim.step.id == "first":
            return [await claim.get("stage"), await claim.get("rate"), "late" in (await claim.context(500)).text]
        await claim.set("stage", "late")

    steps = [Step("first"), Step("second", after=["first"])]
    task = await memory.create_task("Order", steps, facts={"stage": "early", "rate": 1})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("rate", 2)
        outcome = await task.wait(30)
    assert (outcome.results["first"], outcome.facts["stage"]) == (["early", 2, False], "late")


async def test_a_correction_revives_a_step_that_failed_on_the_wrong_value(memory):
    async def agent(claim):
        return 10 // await claim.get("parts")

    task = await memory.create_task("Divide", [Step("a", retries=0), Step("b", after=["a"])], facts={"parts": 0})
    async with running(crew_of(agent).work(memory)):
        assert (await ending(task)).status == "failed"
        await task.correct("parts", 5)
        assert (await task.wait(30)).results == {"a": 2, "b": 2}


async def test_a_changed_result_reaches_a_step_that_read_it_without_depending_on_it(memory):
    async def agent(claim):
        return await claim.get("rate") if claim.step.id == "a" else await claim.result("a")

    task = await memory.create_task("Peek", [Step("a"), Step("b")], facts={"rate": 1})
    async with running(crew_of(agent).work(memory, concurrency=1)):
        await task.wait(30)
        assert await task.correct("rate", 2) == Correction(["a"], ["b"])
        assert (await task.wait(30)).results == {"a": 2, "b": 2}


@pytest.mark.heavy
async def test_a_correction_larger_than_one_batch(memory):
    async def agent(claim):
        await claim.increment("total", await claim.get("rate"))
        return await claim.get("rate")

    fan = [Step(f"s{n}", after=["root"]) for n in range(350)]
    task = await memory.create_task(
        "Wide", [Step("root"), *fan, Step("end", after=[s.id for s in fan])], facts={"rate": 1}
    )
    async with running(crew_of(agent).work(memory)):
        await task.wait(60)
        await task.correct("rate", 3)
        assert (await task.wait(60)).facts["total"] == 352 * 3
    assert {step.attempts for step in (await task.snapshot()).steps.values()} == {2}


async def test_updaters_that_all_relied_on_a_value_are_redone_once_each(memory):
    async def agent(claim):
        rate = await claim.get("rate")
        await claim.update("total", lambda total: total + rate, default=0)

    task = await memory.create_task("Chain", [Step(f"s{n}") for n in range(40)], facts={"rate": 1})
    async with running(crew_of(agent).work(memory)):
        await task.wait(60)
        await task.correct("rate", 2)
        assert (await task.wait(60)).facts["total"] == 80
    assert {step.attempts for step in (await task.snapshot()).steps.values()} == {2}
