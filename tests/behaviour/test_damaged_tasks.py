"""One task's fault stays that task's: it fails by name, and workers, coordinators and other tasks go on."""

import json

import pytest
from driving import claimed, crew_of, echo, history
from leaks import assert_no_task_keys
from stored import Stored
from support import running, until

from workmem_dist import Coordinator, Retry, Step, TaskFailed, connect
from workmem_dist.store.schema.keys import Field, Key
from workmem_dist.store.task_io import TaskIO

pytestmark = pytest.mark.anyio

# Only a large task has these two, so they have tests of their own.
KEYS = [key for key in Key if key not in (Key.jobs, Key.digests)]
# Garbage is found by whatever next decodes it, and these are what a step decodes.
DECODED = [Key.task, Key.steps, Key.specs, Key.results, Key.facts, Key.constraints, Key.notes, Key.blobs]


@pytest.fixture
async def memory(request, url, namespace):
    """Unlike the usual one, it allows tasks that have failed for good."""
    async with connect(url, namespace=namespace) as memory:
        yield memory
        for summary in await memory.tasks():
            await memory.task(summary.id).delete()
        assert_no_task_keys(memory, None if url.startswith("memory://") else request.getfixturevalue("deployment"))


async def agent(claim):
    await claim.once("mail", str)
    await claim.emit("Hello")
    await claim.context(2000)
    await claim.increment("n")
    return [await claim.inputs(), len(await claim.get("large", ""))]


async def half_done(memory):
    steps = [
        Step("done"),
        Step("next", after=["done"], retries=0),
        Step("held", role="held"),
        Step("late", role="late"),
    ]
    task = await memory.create_task("Goal", steps, id="hurt", constraints=["Be brief"], facts={"large": "x" * 20_000})
    claim = await claimed(memory)
    await claim.increment("n")
    await claim.note("A note")
    await claim.emit("Hello")
    await claim.context(2000)
    await claim.once("pay", lambda key: "paid")
    await claim.complete("result")
    await task.note("Another note")
    await (await claimed(memory, "late")).fail(Retry(after=600))
    await claimed(memory, "held", lease=600)
    return task


async def deleted(stored, key):
    assert await stored.call("DEL", key)


async def of_the_wrong_type(stored, key):
    await deleted(stored, key)
    await stored.call("SET", key, "garbage")


async def garbled(stored, key):
    fields = await stored.call("HKEYS", key)
    assert fields
    for field in fields:
        await stored.call("HSET", key, field, "{garbage")


CASES = [(deleted, key) for key in KEYS] + [(of_the_wrong_type, key) for key in KEYS]
CASES += [(garbled, key) for key in DECODED]


@pytest.mark.parametrize(("damage", "key"), CASES)
async def test_a_damaged_task_fails_by_name_and_the_rest_goes_on(memory, damage, key):
    task = await half_done(memory)
    await damage(await Stored.of(memory, task), key)
    async with running(crew_of(agent).work(memory), Coordinator(memory).run()):
        other = await memory.create_task("Goal", [Step("a", promote=True)])  # Promoting takes a coordinator.
        assert (await other.wait(10)).facts == {"n": 1}
        with pytest.raises(TaskFailed, match="hurt") as failure:
            # Nothing here uses the timers but the reasons that a wait gives when it times out.
            await task.wait(0 if (damage, key) == (of_the_wrong_type, Key.timers) else 10)
        assert (await (await memory.create_task("Goal", [Step("a", promote=True)])).wait(10)).facts == {"n": 1}
    ends = [event for event in await history(task) if event.type in ("task.failed", "task.succeeded")]
    assert [event.type for event in ends] == ["task.failed"]
    assert any(reason in str(failure.value) for reason in ("lost some of its keys", "its data", "cannot be read"))
    assert any(ends[0].data.values())
    assert [summary.id for summary in await memory.tasks("failed")] == ["hurt"]
    await task.delete()


@pytest.mark.parametrize("damage", [deleted, of_the_wrong_type])
@pytest.mark.parametrize("key", [Key.task, Key.steps, Key.leases, Key.events])
async def test_a_damaged_task_can_be_deleted_at_once(memory, damage, key):
    task = await half_done(memory)
    await damage(await Stored.of(memory, task), key)
    await task.delete()
    assert await memory.tasks() == []


@pytest.mark.parametrize("damage", [deleted, of_the_wrong_type])
async def test_damaged_digests_fail_their_task(memory, damage):
    task = await memory.create_task("Goal", [Step(f"s{n}") for n in range(70)], id="hurt", keep_open=True)
    async with running(crew_of(echo).work(memory), Coordinator(memory).run()):
        await until(task, "task.compacted")
        await damage(await Stored.of(memory, task), Key.digests)
        with pytest.raises(TaskFailed, match="hurt"):
            await task.context(500)  # A key of the wrong type is found by whatever next uses it.
            await task.finish()
            await task.wait(10)


async def with_a_garbled_job(stored, key):
    await stored.call("LSET", key, 0, "{garbage")


@pytest.mark.parametrize("damage", [deleted, of_the_wrong_type, with_a_garbled_job])
async def test_damaged_jobs_fail_their_task(memory, damage, monkeypatch):
    async def leave_jobs(self, reply):
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(TaskIO, "finish_jobs", leave_jobs)  # As if the creator had died.
        task = await memory.create_task("Goal", [Step(f"s{n}") for n in range(600)], id="hurt")
    await damage(await Stored.of(memory, task), Key.jobs)
    async with running(crew_of(echo).work(memory), Coordinator(memory).run()):
        with pytest.raises(TaskFailed, match="hurt"):
            await task.wait(10)
        assert (await (await memory.create_task("Goal", [Step("a")])).wait(10)).results == {"a": "a"}


@pytest.mark.parametrize(
    ("key", "field", "name", "value"),
    [
        *((Key.steps, "a", name, value) for name, value in [("entries", "x"), ("attempts", 0.5)]),
        *((Key.task, Field.state, name, 1) for name in ("traceparent", "ready", "queued")),
        (Key.task, Field.state, "status", "x"),
    ],
)
async def test_a_field_of_the_wrong_type_fails_only_its_task(memory, key, field, name, value):
    task = await memory.create_task("Goal", [Step("a")], id="hurt")
    stored = await Stored.of(memory, task)
    await stored.call(
        "HSET", key, str(field), json.dumps(json.loads(await stored.call("HGET", key, str(field))) | {name: value})
    )
    async with running(crew_of(echo).work(memory)):
        assert (await (await memory.create_task("Goal", [Step("a")])).wait(10)).results == {"a": "a"}
        with pytest.raises(TaskFailed, match="hurt"):
            await task.wait(10)
