"""Which steps run, and in what order."""

import asyncio

import pytest
from driving import claimed, crew_of, echo, ending, run, statuses
from support import running, until

from workmem_dist import Crew, InvalidPlan, InvalidValue, NotFound, Step, TaskFailed

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("width", [2, 8, 9, 40])
async def test_a_step_gets_exactly_its_parents_results(memory, width):
    async def agent(claim):
        return await claim.inputs()

    middle = [Step(f"m{n}", after=["top"]) for n in range(width)]
    _, outcome = await run(memory, agent, [Step("end", after=[s.id for s in middle]), *middle, Step("top"), Step("x")])
    assert outcome.results["end"] == {step.id: {"top": {}} for step in middle}
    assert (outcome.status, outcome.errors, len(outcome.results)) == ("succeeded", {}, width + 3)


async def test_a_dependency_named_twice_counts_once(memory):
    _, outcome = await run(memory, echo, [Step("a"), Step("b", after=["a", "a"])])
    assert outcome.results == {"a": "a", "b": "b"}


async def test_each_role_gets_its_own_steps(memory):
    crew = Crew()
    crew.agent("left")(lambda claim: "left")
    crew.agent("right")(lambda claim: "right")
    task = await memory.create_task("Goal", [Step("r", role="right"), Step("l", role="left")])
    async with running(crew.work(memory, roles=["left"])):
        await until(task, "step.succeeded", "l")
        assert await statuses(task) == {"r": "ready", "l": "succeeded"}
        async with running(crew.work(memory, roles=["right"])):
            assert (await ending(task)).results == {"r": "right", "l": "left"}


async def test_higher_priority_goes_first_across_roles(memory):
    priorities = {"low": -5, "plain": 0, "top": 2**31 - 1, "plain-too": 0, "high": 10}
    steps = [Step(id, role="ab"[n % 2], priority=priority) for n, (id, priority) in enumerate(priorities.items())]
    await memory.create_task("Goal", steps)
    claims = [await claimed(memory, ["a", "b"]) for _ in steps]
    assert [claim.step.id for claim in claims] == ["top", "high", "plain", "plain-too", "low"]


async def test_a_ready_step_does_not_wait_for_an_unrelated_slow_one(memory):
    chain_ended = asyncio.Event()

    async def agent(claim):
        if claim.step.id == "slow":
            await chain_ended.wait()
        elif claim.step.id == "c":
            chain_ended.set()

    steps = [Step("slow"), Step("a"), Step("b", after=["a"]), Step("c", after=["b"])]
    assert (await run(memory, agent, steps))[1].status == "succeeded"


async def test_a_failure_skips_its_dependants_with_the_cause_and_spares_other_branches(memory):
    steps = [Step("bad", input="fail"), Step("child", after=["bad"]), Step("grandchild", after=["child", "other"])]
    task, outcome = await run(memory, echo, [*steps, Step("other")])
    assert await statuses(task) == {"bad": "failed", "child": "skipped", "grandchild": "skipped", "other": "succeeded"}
    assert (outcome.status, outcome.results) == ("failed", {"other": "other"})
    assert "'bad'" in outcome.errors["grandchild"] and "it broke" in outcome.errors["grandchild"]
    with pytest.raises(TaskFailed, match=r"'bad'.*it broke"):
        await task.wait()
    with pytest.raises(NotFound, match="skipped"):
        await task.result("child")


@pytest.mark.parametrize(
    ("parent", "expected", "ended"),
    [
        ({}, ["succeeded", "skipped", "succeeded", "skipped"], "succeeded"),
        ({"input": "fail"}, ["skipped", "succeeded", "succeeded", "succeeded"], "failed"),
        ({"input": "fail", "allow_failure": True}, ["succeeded"] * 4, "succeeded"),
    ],
)
async def test_when_decides_which_dependants_run(memory, parent, expected, ended):
    dependants = [Step(when, after=["parent", "fine"], when=when) for when in ("succeeded", "failed", "always")]
    dependants.append(Step("after-clean-up", after=["failed"]))
    task, outcome = await run(memory, echo, [Step("parent", **parent), Step("fine"), *dependants])
    found = await statuses(task)
    assert ([found[step.id] for step in dependants], outcome.status) == (expected, ended)


async def test_clean_up_runs_for_a_step_that_a_failure_skipped(memory):
    steps = [Step("bad", input="fail"), Step("skipped", after=["bad"]), Step("undo", after=["skipped"], when="failed")]
    assert (await run(memory, echo, steps))[1].results == {"undo": "undo"}


async def test_an_allowed_failure_is_in_errors_and_not_in_inputs(memory):
    async def agent(claim):
        return [await claim.inputs(), await claim.errors()] if claim.step.after else await echo(claim)

    steps = [Step("bad", input="fail", allow_failure=True), Step("good"), Step("end", after=["bad", "good"])]
    _, outcome = await run(memory, agent, steps)
    assert outcome.results["end"] == [{"good": "good"}, {"bad": "PermanentError: it broke"}]
    assert (outcome.status, list(outcome.errors)) == ("succeeded", ["bad"])


async def test_a_faulty_plan_is_refused_whole_with_every_fault(memory):
    faults = {
        "duplicate step id 'twice'": [Step("twice"), Step("twice")],
        "unknown step 'ghost'": [Step("orphan", after=["ghost"])],
        "'hen' after 'egg'": [Step("hen", after=["egg"]), Step("egg", after=["hen"])],
        "'self' after 'self'": [Step("self", after=["self"])],
        "retries": [Step("r", retries=-1)],
        "timeout": [Step("t", timeout=0)],
        "priority": [Step("p", priority=1.5)],
        "'sometimes'": [Step("w", when="sometimes")],
        "256 characters": [Step("x" * 257)],
        "control character": [Step("a\tb")],
        "not a Step": [{"id": "d"}],
    }
    with pytest.raises(InvalidPlan) as refused:
        await memory.create_task("Goal", [Step("fine"), *(step for steps in faults.values() for step in steps)])
    assert [fault for fault in faults if fault not in str(refused.value)] == []
    assert len(refused.value.faults) == len(faults)
    assert await memory.tasks() == [] and await memory.claim("default") is None


async def test_a_plan_with_a_bad_input_stores_nothing(memory):
    with pytest.raises(InvalidValue, match=r"step 'b'.*nan"):
        await memory.create_task("Goal", [Step("a"), Step("b", input=[float("nan")])])
    assert await memory.tasks() == []


async def test_a_plan_of_too_many_steps_is_refused(memory):
    with pytest.raises(InvalidPlan, match="100,000"):
        await memory.create_task("Goal", [Step("a")] * 100_001)


@pytest.mark.parametrize("shape", ["wide", "deep"])
async def test_a_failure_cascades_through_more_steps_than_one_batch(memory, shape):
    steps = [Step(f"s{n}", after=["s0" if shape == "wide" else f"s{n - 1}"]) for n in range(1, 700)]
    task, outcome = await run(memory, echo, [Step("s0", input="fail"), *steps])
    assert (await task.summary()).counts == {"failed": 1, "skipped": 699}
    assert "it broke" in outcome.errors["s699"]


async def test_a_fan_out_larger_than_one_batch_runs_each_step_once(memory):
    ran = []

    async def agent(claim):
        ran.append(claim.step.id)
        return len(await claim.inputs())

    fan = [Step(f"s{n}", after=["top"]) for n in range(620)]
    _, outcome = await run(memory, agent, [Step("top"), *fan, Step("end", after=[step.id for step in fan])])
    assert (len(ran), len(set(ran)), outcome.results["end"]) == (622, 622, 620)


async def test_a_small_task_takes_turns_with_a_large_one(memory):
    order = []

    async def agent(claim):
        order.append(claim.task_id)

    large = await memory.create_task("Large", [Step(f"s{n}") for n in range(60)], id="large")
    small = await memory.create_task("Small", [Step(f"s{n}") for n in range(3)], id="small")
    async with running(crew_of(agent).work(memory, concurrency=1)):
        await asyncio.gather(ending(large), ending(small))
    assert order[:15].count("small") == 3
