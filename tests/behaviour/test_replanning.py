"""Adding steps, skipping, pausing, and sending work back."""

import asyncio

import pytest
from driving import claimed, crew_of, echo, ending, history, run, statuses, whole
from support import running

from workmem_dist import Conflict, InvalidPlan, NotFound, PermanentError, Step, WorkmemError, testing

pytestmark = pytest.mark.anyio


async def test_added_steps_land_with_the_result_and_hold_back_their_target(memory):
    async def agent(claim):
        if claim.step.id == "plan":
            await claim.add_steps([Step(f"x{claim.attempt}"), Step("y", after=["plan"])], before=["report"])
            if claim.attempt == 1:
                raise ValueError("not yet")
        return sorted(await claim.inputs())

    _, outcome = await run(memory, agent, [Step("plan"), Step("report", after=["plan"])])
    assert outcome.results == {"plan": [], "report": ["plan", "x2", "y"], "x2": [], "y": ["plan"]}


async def test_a_faulty_addition_is_refused_whole(memory):
    task = await memory.create_task("Edit", [Step("a"), Step("b", after=["a"]), Step("c", after=["b"])])
    claim = await claimed(memory)
    for steps, before, fault in [
        ([Step("ok"), Step("b")], [], "duplicate step id 'b'"),
        ([Step("x", after=["nope"])], [], "unknown step 'nope'.*'a'"),
        ([Step("x", after=["c"])], ["b"], "cycle"),
        ([Step("x")], ["a"], "already started"),
        ([Step("x")], ["nope"], "unknown step 'nope'"),
    ]:
        for editor in task, claim:
            with pytest.raises(InvalidPlan, match=fault):
                await editor.add_steps(steps, before=before)
    await claim.complete()
    assert list(await statuses(task)) == ["a", "b", "c"]


async def test_two_edits_cannot_form_a_cycle_between_them(memory):
    steps = [Step("p"), Step("q"), Step("a", role="later"), Step("b", role="later")]
    task = await memory.create_task("Edit", steps)
    first, second = await claimed(memory), await claimed(memory)
    await first.add_steps([Step("x", after=["a"])], before=["b"])
    await second.add_steps([Step("y", after=["b"])], before=["a"])
    outcomes = await asyncio.gather(first.complete(), second.complete(), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["InvalidPlan", "NoneType"]
    assert len(await statuses(task)) == 5


async def test_many_planners_and_a_large_addition(memory):
    async def agent(claim):
        if count := claim.step.input:
            await claim.add_steps([Step(f"{claim.step.id}.{n}") for n in range(count)], before=["end"])
        return len(await claim.inputs())

    planners = [Step(f"p{n}", input=2 if n else 400) for n in range(20)]
    _, outcome = await run(memory, agent, [*planners, Step("end", after=[p.id for p in planners])])
    assert outcome.results["end"] == 20 + 400 + 19 * 2


async def test_an_ended_task_takes_no_steps(memory):
    task, _ = await run(memory, echo, [Step("a")])
    with pytest.raises(Conflict, match="keep_open"):
        await task.add_steps([Step("b")])


async def test_a_skipped_step_frees_its_dependants(memory):
    task = await memory.create_task("Skip", [Step("a"), Step("b", after=["a"])])
    await claimed(memory)
    await task.skip("a")
    claim = await claimed(memory)
    assert (await claim.inputs(), await claim.errors()) == ({}, {"a": "skipped by an operator"})
    await claim.complete()
    assert (await task.wait(30)).status == "succeeded"
    with pytest.raises(Conflict):
        await task.skip("b")
    with pytest.raises(NotFound):
        await task.skip("c")


async def test_skipping_the_failed_step_lets_a_failed_task_go_on(memory):
    task, _ = await run(memory, echo, [Step("a", input="fail"), Step("b", after=["a"])])
    await task.skip("a")
    async with running(crew_of(echo).work(memory)):
        assert (await task.wait(30)).results == {"b": "b"}


async def test_a_paused_task_starts_nothing_and_lets_running_steps_finish(memory):
    task = await memory.create_task("Pause", [Step("a"), Step("b", after=["a"])])
    claim = await claimed(memory)
    await task.pause()
    await claim.complete()
    assert await memory.claim("default") is None
    assert "paused" in (await task.snapshot()).reasons[0]
    await task.resume()
    assert (await claimed(memory)).step.id == "b"


async def test_a_critic_sends_work_back_with_feedback(memory):
    published = []

    async def agent(claim):
        if claim.step.id == "draft":
            text = (await claim.context(500)).text
            await claim.increment("drafts")
            return "short" if "too long" in text and "long-winded" in text else "long-winded"
        if claim.step.id == "publish":
            return published.append(await claim.inputs())
        if (await claim.inputs())["draft"] != "short":
            await claim.redo("draft", "too long")
            return "rejected"
        return "approved"

    steps = [Step("draft"), Step("review", after=["draft"]), Step("publish", after=["draft", "review"])]
    task, outcome = await run(memory, agent, steps)
    assert published == [{"draft": "short", "review": "approved"}]
    assert outcome.facts == {"drafts": 1}
    assert await whole(task, "earlier:draft") == '["long-winded"]'
    assert [event.data["by"] for event in await history(task) if event.type == "step.sent_back"] == ["review"]


async def test_the_cap_on_rounds_fails_the_critic(memory):
    async def agent(claim):
        if claim.step.id == "review":
            await claim.redo("draft", "again")

    task, outcome = await run(memory, agent, [Step("draft"), Step("review", after=["draft"])])
    assert outcome.status == "failed"
    assert "'review' sent step 'draft' back 5 times" in outcome.errors["review"]
    assert (await task.snapshot()).steps["draft"].attempts == 6


async def test_a_redo_restarts_a_failed_task_and_keeps_finished_work(memory):
    async def agent(claim):
        if claim.step.id == "b" and claim.attempt == 1:
            raise PermanentError("down")
        return claim.attempt

    steps = [Step("a"), Step("b", after=["a"]), Step("c", after=["b"]), Step("other")]
    task, _ = await run(memory, agent, steps)
    with pytest.raises(Conflict, match="'b' failed"):
        await task.redo("c")
    await task.redo("b")
    async with running(crew_of(agent).work(memory)):
        assert (await task.wait(30)).results == {"a": 1, "b": 2, "c": 1, "other": 1}


async def test_a_planner_s_redo_replaces_the_steps_that_it_added(memory):
    async def agent(claim):
        if claim.step.id == "plan":
            added = {"kept": 1, "changed": claim.attempt, f"only{claim.attempt}": 1}
            await claim.add_steps([Step(name, input=value) for name, value in added.items()], before=["end"])
        return await claim.inputs() if claim.step.id == "end" else [claim.step.input, claim.attempt]

    task, _ = await run(memory, agent, [Step("plan"), Step("end", after=["plan"])])
    await task.redo("plan")
    async with running(crew_of(agent).work(memory)):
        outcome = await ending(task)
    assert outcome.results["end"] == {"plan": [None, 2], "kept": [1, 1], "changed": [2, 2], "only2": [1, 1]}
    assert outcome.errors == {}


async def test_a_cancelled_task_stays_cancelled(memory):
    task = await memory.create_task("Stop", [Step("a")])
    await task.cancel()
    with pytest.raises(Conflict, match="cancelled"):
        await task.redo("a")


async def planner(claim):
    await claim.add_steps([Step("next", "Go on", role="nobody", input={"n": 1})])


def test_run_raises_when_an_added_step_has_no_agent():
    with pytest.raises(WorkmemError, match="no agent for role 'nobody'"):
        crew_of(planner).run("Plan", [Step("plan")])


def test_run_agent_returns_the_added_steps():
    assert testing.run_agent(planner).steps == [Step("next", "Go on", role="nobody", input={"n": 1})]
