"""`Crew`: its agents, its lifespan, and whole runs in one process."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest
from driving import crew_of, echo, ending, statuses
from support import running

from workmem_dist import Crew, InvalidPlan, InvalidValue, Step, TaskFailed, connect, sync, testing

pytestmark = pytest.mark.anyio


def test_run_needs_no_url_and_leaves_no_file(tmp_path):
    outcome = crew_of(echo).run("Goal", iter([Step("a")]), facts={"n": 1})
    assert (outcome.status, outcome.results, outcome.facts) == ("succeeded", {"a": "a"}, {"n": 1})
    assert list(tmp_path.iterdir()) == []


def test_run_raises_task_failed_itself(url, namespace):
    with pytest.raises(TaskFailed, match="it broke") as failure:
        crew_of(echo).run("Goal", [Step("a", input="fail"), Step("b")], url=url, namespace=namespace)
    assert failure.value.outcome.results == {"b": "b"}


async def test_run_works_inside_a_running_loop():
    assert crew_of(echo).run("Goal", [Step("a")]).results == {"a": "a"}
    with pytest.raises(TaskFailed):
        crew_of(echo).run("Goal", [Step("a", input="fail")])


@pytest.mark.parametrize(
    ("steps", "options", "said"),
    [([Step("a", role="absent")], {}, "'absent'"), ([], {}, "hang"), ([Step("a")], {"keep_open": True}, "hang")],
)
def test_run_in_one_process_raises_where_it_could_only_hang(steps, options, said):
    with pytest.raises(InvalidPlan, match=said):
        crew_of(echo).run("Goal", steps, **options)


async def test_arun_works_on_its_own_task_alone(memory, url, namespace):
    other = await memory.create_task("Other", [Step("theirs")])
    outcome = await crew_of(echo).arun("Goal", [Step("a"), Step("b", after=["a"])], url=url, namespace=namespace)
    assert (outcome.results, await statuses(other)) == ({"a": "a", "b": "b"}, {"theirs": "ready"})


async def test_connect_without_a_url_says_how_to_set_one():
    with pytest.raises(InvalidValue, match="WORKMEM_URL"):
        async with connect():
            pass


async def test_a_plain_agent_runs_on_a_thread_with_a_sync_claim(memory):
    def agent(claim):
        claim.increment("n", claim.get("step"))
        return [isinstance(claim, sync.Claim), threading.current_thread() is threading.main_thread()]

    task = await memory.create_task("Goal", [Step("a")], facts={"step": 2})
    async with running(crew_of(agent).work(memory)):
        outcome = await ending(task)
    assert (outcome.results["a"], outcome.facts["n"]) == ([True, False], 2)


@pytest.mark.parametrize("style", ["async manager", "manager", "async generator", "generator"])
@pytest.mark.parametrize("last_input", [None, "fail"])
async def test_a_lifespan_is_entered_once_and_left_after_the_steps(style, last_input):
    log = []

    def plain():
        log.append("enter")
        yield "client"
        log.append("exit")

    async def awaited():
        for deps in plain():
            yield deps

    async def agent(claim):
        log.append(claim.deps)
        await echo(claim)

    styles = {"async manager": asynccontextmanager(awaited), "manager": contextmanager(plain)}
    crew = crew_of(agent, lifespan=(styles | {"async generator": awaited, "generator": plain})[style])
    (outcome,) = await asyncio.gather(
        crew.arun("Goal", [Step("a"), Step("b", input=last_input)]), return_exceptions=True
    )
    assert isinstance(outcome, TaskFailed) == bool(last_input)
    assert log == ["enter", "client", "client", "exit"]


def test_a_lifespan_that_fails_ends_the_run_with_its_error():
    def lifespan():
        raise KeyError("API_KEY")

    with pytest.raises(KeyError, match="API_KEY"):
        crew_of(echo, lifespan=lifespan).run("Goal", [Step("a")])


async def test_misuse_of_a_crew_is_refused(memory):
    crew = crew_of(echo)
    with pytest.raises(InvalidValue, match="already"):
        crew.agent()(echo)
    with pytest.raises(InvalidValue, match="parentheses"):
        crew.agent(echo)
    with pytest.raises(InvalidValue, match="'absent'"):
        await crew.work(memory, roles=["absent"])
    with pytest.raises(InvalidValue, match="no role"):
        await Crew().work(memory)


async def looked_up(claim):
    await claim.note("found", kind="tool", name="lookup", args={"id": 7})
    await claim.increment("seen")
    return [claim.step.input, await claim.inputs(), claim.deps]


def looked_up_plainly(claim):
    claim.note("found", kind="tool", name="lookup", args={"id": 7})
    claim.increment("seen")
    return [claim.step.input, claim.inputs(), claim.deps]


@pytest.mark.parametrize("agent", [looked_up, looked_up_plainly])
def test_run_agent_returns_what_one_agent_did(agent, tmp_path):
    run = testing.run_agent(agent, input=7, inputs={"step": 1, "fetch": None}, facts={"seen": 2}, deps="client")
    assert (run.result, run.facts, run.steps) == ([7, {"step": 1, "fetch": None}, "client"], {"seen": 3}, [])
    assert run.notes == [testing.Note("found", "tool", "lookup", {"id": 7})]
    assert list(tmp_path.iterdir()) == []


def test_run_agent_lets_the_agents_error_through():
    with pytest.raises(ZeroDivisionError):
        testing.run_agent(lambda claim: 1 / 0)
