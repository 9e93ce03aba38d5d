"""`claim.ask` and `task.answer`."""

import asyncio
from contextlib import suppress

import pytest
from driving import claimed, crew_of, ending, statuses
from support import running, until

from workmem_dist import Conflict, InvalidValue, LeaseLost, NotFound, Retry, Step, WorkmemError

pytestmark = pytest.mark.anyio


async def asker(claim):
    await claim.increment("runs")
    with suppress(Exception):  # a handler's own error handling must not catch the parking
        return await claim.ask("Go?")
    return "caught"


def sync_asker(claim):
    claim.increment("runs")
    with suppress(Exception):
        return claim.ask("Go?")
    return "caught"


async def group_asker(claim):
    await claim.increment("runs")
    async with asyncio.TaskGroup() as group:
        asking = group.create_task(claim.ask("Go?"))
    return asking.result()


async def park(memory, question):
    with pytest.raises(LeaseLost):
        await (await claimed(memory)).ask(question)


@pytest.mark.parametrize("agent", [asker, sync_asker, group_asker])
async def test_a_step_waits_without_a_worker_and_goes_on_with_the_answer(memory, agent):
    task = await memory.create_task("Goal", [Step("a", retries=0), Step("b", retries=0)])
    async with running(crew_of(agent).work(memory, concurrency=1)):
        await until(task, "step.waiting", count=2)
        parked = await task.snapshot()
        assert {(step.status, step.question, step.worker) for step in parked.steps.values()} == {
            ("waiting", "Go?", None)
        }
        assert parked.facts == {}
        assert any("2 open questions" in reason for reason in parked.reasons)
        await task.answer("b", None)
        await task.answer("a", {"up to": 5}, by="finance")
        outcome = await task.wait(30)
    assert (outcome.results, outcome.facts) == ({"a": {"up to": 5}, "b": None}, {"runs": 2})
    assert (await until(task, "step.answered", "a")).data["by"] == "finance"
    assert (await task.snapshot()).steps["a"].question is None


async def test_answers_outlast_later_questions_and_retries(memory):
    failures = [Retry(after=0)]

    async def agent(claim):
        answers = [await claim.ask("First?"), await claim.ask("Second?")]
        if failures:
            raise failures.pop()
        return answers

    task = await memory.create_task("Goal", [Step("a")])
    async with running(crew_of(agent).work(memory)):
        for number in (1, 2):
            await until(task, "step.waiting", count=number)
            await task.answer("a", number)
        assert (await task.wait(30)).results == {"a": [1, 2]}


async def test_an_answer_belongs_to_its_exact_question(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await park(memory, "Pay 5?")
    await task.answer("a", True, question="Pay 5?")
    await park(memory, "Pay 500?")
    with pytest.raises(Conflict):
        await task.answer("a", True, question="Pay 5?")
    assert (await task.snapshot()).steps["a"].question == "Pay 500?"


async def test_of_racing_answers_one_applies(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await park(memory, "Go?")
    outcomes = await asyncio.gather(*(task.answer("a", n) for n in range(5)), return_exceptions=True)
    accepted = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, Conflict)]
    assert accepted == [await (await claimed(memory)).ask("Go?")]


async def test_a_refused_answer_leaves_the_question_open(memory):
    task = await memory.create_task("Goal", [Step("a")])
    with pytest.raises(Conflict):
        await task.answer("a", "too early")
    await park(memory, "Go?")
    with pytest.raises(NotFound, match="typo"):
        await task.answer("typo", 1)
    with pytest.raises(InvalidValue):
        await task.answer("a", float("nan"))
    assert await statuses(task) == {"a": "waiting"}


async def test_a_long_question_and_a_long_answer_come_back_whole(memory):
    task = await memory.create_task("Goal", [Step("a")])
    question, answer = "é?" * 200_000, "ü!" * 200_000
    await park(memory, question)
    assert (await task.snapshot()).steps["a"].question == question
    await task.answer("a", answer, question=question)
    assert await (await claimed(memory)).ask(question) == answer


async def test_a_redone_step_asks_again(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await park(memory, "Go?")
    await task.answer("a", "first")
    claim = await claimed(memory)
    await claim.complete(await claim.ask("Go?"))
    await task.redo("a")
    await park(memory, "Go?")
    await task.answer("a", "second")
    assert await (await claimed(memory)).ask("Go?") == "second"


@pytest.mark.parametrize("status", ["cancelled", "skipped"])
async def test_ending_a_waiting_step_closes_its_question(memory, status):
    task = await memory.create_task("Goal", [Step("a")])
    await park(memory, "Go?")
    await (task.cancel() if status == "cancelled" else task.skip("a"))
    await ending(task)
    step = (await task.snapshot()).steps["a"]
    assert (step.status, step.question) == (status, None)
    with pytest.raises(Conflict):
        await task.answer("a", "too late")


def test_run_in_a_private_memory_raises_since_nobody_could_answer():
    with pytest.raises(WorkmemError, match="open question"):
        crew_of(asker).run("Goal", [Step("a")])
