"""Short ways to drive a task through the public API."""

from stream_contract import assert_replay_gives
from support import running

from workmem_dist import Crew, PermanentError, TaskFailed


def crew_of(agent, **options):
    crew = Crew(**options)
    crew.agent()(agent)
    return crew


async def echo(claim):
    """Returns its step's id, or fails for good if its input says so."""
    if claim.step.input == "fail":
        raise PermanentError("it broke")
    return claim.step.id


async def ending(task):
    """The outcome, whether the task succeeded or not."""
    try:
        return await task.wait(timeout=60)
    except TaskFailed as failure:
        return failure.outcome


async def run(memory, agent, steps, *, concurrency=16, **options):
    """Works a new task to its end, and returns it with its outcome."""
    task = await memory.create_task("A goal", steps, **options)
    async with running(crew_of(agent).work(memory, concurrency=concurrency)):
        outcome = await ending(task)
    assert_replay_gives(await task.snapshot(), await history(task))
    return task, outcome


async def claimed(memory, role="default", **options):
    claim = await memory.claim(role, wait=20, **options)
    assert claim, f"no step of role {role} became ready"
    return claim


async def statuses(task):
    return {id: step.status for id, step in (await task.snapshot()).steps.items()}


async def history(source, **options):
    return [event async for event in source.events(follow=False, **options)]


async def whole(view, ref, budget=1000):
    """The pages of a ref, joined."""
    text, offset = "", 0
    while offset is not None:
        page = await view.read(ref, offset=offset, budget=budget)
        text, offset = text + page.text, page.next
    return text
