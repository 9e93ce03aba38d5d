"""A task's own events, and the monitor stream."""

import asyncio

import pytest
from driving import claimed, crew_of, echo, history, run
from support import running

from workmem_dist import InvalidValue, NotFound, Retry, Step

pytestmark = pytest.mark.anyio


def outline(events):
    return [(event.type, event.step_id) for event in events]


async def test_every_transition_is_in_both_streams_in_order(memory):
    task = await memory.create_task("Goal", [Step("a"), Step("b", after=["a"], retries=0), Step("c", after=["b"])])
    await (await claimed(memory)).release()
    await (await claimed(memory)).fail(Retry())
    claim = await claimed(memory)
    await claim.note("thinking")
    await claim.set("n", 1)
    await claim.complete()
    await (await claimed(memory)).fail("it broke")
    of_a = ["ready", "started", "released", "started", "retrying", "started"]
    expected = [
        ("task.created", None),
        *((f"step.{what}", "a") for what in of_a),
        *[("note.added", "a"), ("fact.written", "a"), ("step.succeeded", "a")],
        *[("step.ready", "b"), ("step.started", "b"), ("step.failed", "b"), ("step.skipped", "c")],
        ("task.failed", None),
    ]
    for events in ([event async for event in task.events()], await history(memory)):
        assert outline(events) == expected
        assert {event.task_id for event in events} == {task.id}


async def test_following_sees_what_a_replay_does_and_stops_at_the_end(memory):
    task = await memory.create_task("Goal", [Step("a"), Step("b", after=["a"])])
    events = task.events()
    followed = [await anext(events)]
    async with running(crew_of(echo).work(memory)):
        followed += [event async for event in events]
    assert followed == await history(task) and followed[-1].type == "task.succeeded"


async def test_after_resumes_without_gap_or_repeat_across_pages(memory):
    tasks = [await memory.create_task("Goal", [Step(f"s{n}") for n in range(count)]) for count in (520, 3)]
    for source, count in [(tasks[0], 521), (memory, 525)]:
        events = await history(source)
        assert len({event.id for event in events}) == count
        for place in (0, 499, count - 1):
            assert outline(await history(source, after=events[place].id)) == outline(events[place + 1 :])


async def test_following_stops_when_the_task_is_deleted(memory):
    task = await memory.create_task("Goal")
    events = task.events()
    await anext(events)
    following = asyncio.ensure_future(anext(events, None))
    await task.delete()
    assert await following is None
    assert (await history(memory))[-1].type == "task.deleted"
    with pytest.raises(NotFound):
        await history(task)


async def test_users_data_stays_out_of_the_monitor_stream(memory):
    async def agent(claim):
        await claim.note("private")
        raise ValueError("private")

    task, _ = await run(memory, agent, [Step("a", retries=0, input="private")], facts={"n": "private"})
    assert "private" in repr(await history(task)) and "private" not in repr(await history(memory))


async def test_a_bad_cursor_is_refused(memory):
    for source in (memory, await memory.create_task("Goal")):
        with pytest.raises(InvalidValue, match="after"):
            await history(source, after="yesterday")
