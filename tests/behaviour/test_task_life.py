"""Creating, finding, waiting for, cancelling, finishing and deleting tasks."""

import asyncio

import pytest
from driving import claimed, crew_of, echo, ending, run, statuses
from support import running, until

from workmem_dist import Conflict, Coordinator, InvalidValue, LeaseLost, NotFound, Step, TaskFailed, connect

pytestmark = pytest.mark.anyio


async def test_creating_an_id_again_gives_the_first_task(memory):
    first = await memory.create_task("Goal", [Step("a")], id="job", facts={"n": 1})
    again = await memory.create_task("Goal", [Step("a")], id="job", facts={"n": 1})
    assert (again.id, await again.get("n"), await statuses(again)) == (first.id, 1, {"a": "ready"})
    with pytest.raises(Conflict, match="another goal"):
        await memory.create_task("Another", id="job")


async def test_racing_creators_of_one_id_make_one_task(memory):
    steps = [Step("a", input="x" * 20_000)]
    tasks = await asyncio.gather(*(memory.create_task("Goal", steps, id="job") for _ in range(5)))
    assert [await task.increment("n") for task in tasks] == [1, 2, 3, 4, 5]
    assert len(await memory.tasks()) == 1


async def test_odd_ids_are_kept_apart(memory):
    ids = ["a", "a:b", "a:", "{a}", "}{", "a*", "A", "é 🙂", "1", "x" * 256]
    for id in ids:
        await memory.create_task("Goal", [Step(id, role=id), Step("z", after=[id])], id=id, facts={id: id})
    for id in ids:
        claim = await claimed(memory, id)
        assert (claim.task_id, claim.step.id, await claim.get(id)) == (id, id, id)
        await claim.complete(id)
        assert await (await claimed(memory)).inputs() == {id: id}


@pytest.mark.parametrize("id", ["", "x" * 257, "a\nb", "\ud800", 7], ids=ascii)
async def test_an_unfit_id_is_refused(memory, id):
    with pytest.raises(InvalidValue, match="task id"):
        await memory.create_task("Goal", id=id)


async def test_namespaces_do_not_see_each_other(memory, url, namespace):
    await memory.create_task("Ours", [Step("a")], id="job")
    async with connect(url, namespace=f"{namespace}-corp") as other:
        assert await other.tasks() == [] and await other.claim("default") is None
        assert (await (await other.create_task("Theirs", id="job")).snapshot()).goal == "Theirs"


@pytest.mark.parametrize("name", ["acme:x", "acme*", "{acme}", ""])
async def test_an_unfit_namespace_is_refused(url, name):
    with pytest.raises(InvalidValue, match="namespace"):
        async with connect(url, namespace=name):
            pass


async def test_tasks_are_listed_oldest_first_and_by_status(memory):
    tasks = [await memory.create_task(f"Goal {id}", id=id) for id in "zam"]
    await tasks[0].finish()
    await tasks[2].cancel()
    listed = [(task.id, task.goal, task.status) for task in await memory.tasks()]
    assert listed == [("z", "Goal z", "succeeded"), ("a", "Goal a", "running"), ("m", "Goal m", "cancelled")]
    assert [task.id for task in await memory.tasks("running")] == ["a"]
    with pytest.raises(InvalidValue, match="status"):
        await memory.tasks("done")


async def test_an_unknown_task_is_not_found(memory):
    with pytest.raises(NotFound, match="'ghost'"):
        await memory.task("ghost").wait()


async def test_a_wait_that_times_out_says_why_and_leaves_the_task_running(memory):
    task = await memory.create_task("Goal", [Step("a"), Step("b", after=["a"])])
    with pytest.raises(TimeoutError, match=r"no live worker for role 'default'.*no coordinator"):
        await task.wait(timeout=0.01)
    steps = (await task.snapshot()).steps
    assert "no live worker" in steps["a"].reason and "dependency 'a'" in steps["b"].reason
    async with running(crew_of(echo).work(memory)):
        assert (await ending(task)).status == "succeeded"
    assert (await task.wait(timeout=0)).results == {"a": "a", "b": "b"}
    assert (await task.snapshot()).reasons == []


@pytest.mark.parametrize("steps", [[], [Step("a")]])
async def test_an_open_task_waits_for_finish(memory, steps):
    task = await memory.create_task("Goal", steps, keep_open=bool(steps))
    for _ in steps:
        await (await claimed(memory)).complete()
    with pytest.raises(TimeoutError, match=r"finish\(\)"):
        await task.wait(timeout=0)
    await task.finish()
    await task.finish()
    assert (await task.wait(timeout=0)).status == "succeeded"


async def test_finish_lets_running_steps_end(memory):
    task = await memory.create_task("Goal", [Step("a")], keep_open=True)
    claim = await claimed(memory)
    await task.finish()
    assert (await task.summary()).status == "running"
    await claim.complete(1)
    assert (await task.wait(timeout=0)).results == {"a": 1}


async def test_cancel_keeps_what_finished_and_refuses_the_rest(memory):
    task = await memory.create_task("Goal", [Step("a"), Step("b", after=["a"]), Step("c", after=["b"], when="always")])
    await (await claimed(memory)).complete("kept")
    late = await claimed(memory)
    assert await task.cancel() is True
    with pytest.raises(LeaseLost):
        await late.complete("late")
    with pytest.raises(TaskFailed, match="cancelled") as failure:
        await task.wait(timeout=0)
    assert (failure.value.outcome.status, failure.value.outcome.results) == ("cancelled", {"a": "kept"})
    assert await statuses(task) == {"a": "succeeded", "b": "cancelled", "c": "cancelled"}
    assert await task.cancel() is False


async def test_cancel_reaches_more_steps_than_one_batch(memory):
    task = await memory.create_task("Goal", [Step(f"s{n}") for n in range(800)])
    await task.cancel()
    summary = await task.summary()
    assert (summary.status, summary.counts) == ("cancelled", {"cancelled": 800})
    assert await memory.claim("default") is None


@pytest.mark.parametrize("action", ["cancel", "delete"])
async def test_ending_a_running_task_cancels_its_handler_and_the_worker_goes_on(memory, action):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def agent(claim):
        if claim.step.id == "hang":
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                stopped.set()

    task = await memory.create_task("Goal", [Step("hang")])
    async with running(crew_of(agent).work(memory, concurrency=1)):
        await started.wait()
        await getattr(task, action)()
        await stopped.wait()
        assert (await ending(await memory.create_task("Next", [Step("a")]))).status == "succeeded"


async def test_a_deleted_task_is_gone_and_its_id_starts_afresh(memory):
    old = await memory.create_task("Old", [Step("a")], id="job", facts={"n": 1})
    claim, waiting = await claimed(memory), asyncio.ensure_future(old.wait())
    await old.delete()
    await old.delete()
    assert await memory.tasks() == []
    new = await memory.create_task("New", [Step("a")], id="job")
    for call in (waiting, old.get("n"), old.set("n", 2), old.snapshot(), old.cancel()):
        with pytest.raises(NotFound):
            await call
    with pytest.raises(LeaseLost):
        await claim.complete("stale")
    assert (await new.get("n"), await statuses(new)) == (None, {"a": "ready"})


async def test_retention_deletes_an_ended_task_and_no_live_one(memory):
    await memory.create_task("Live", id="live", retention=0)
    task, _ = await run(memory, echo, [Step("a")], retention=0)
    async with running(Coordinator(memory).run()):
        assert (await until(memory, "task.deleted")).task_id == task.id
    assert [task.id for task in await memory.tasks()] == ["live"]
