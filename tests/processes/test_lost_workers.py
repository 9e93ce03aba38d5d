"""Workers that are killed, paused or blocked."""

import signal
from datetime import UTC, datetime

import pytest
from support import running, until

from workmem_dist import Coordinator, Step, TaskFailed

pytestmark = pytest.mark.anyio

LEASE = 1


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=lambda blow: blow.name)
async def test_another_worker_takes_over_within_the_lease_and_two_seconds(memory, fleet, blow):
    first = await fleet.start("--lease", LEASE)
    task = await memory.create_task("Survive", [Step("s", role="hang", input=1, retries=0)])
    await first.says("hanging")
    second = await fleet.start("--lease", LEASE)
    struck = datetime.now(UTC)
    first.signal(blow)

    outcome = await task.wait(30)
    assert (outcome.results, outcome.facts) == ({"s": second.process.pid}, {"runs": 1})
    assert 0 < ((await until(task, "step.started", count=2)).at - struck).total_seconds() < LEASE + 2


@pytest.mark.parametrize("successor_finished", [False, True])
async def test_a_worker_paused_past_its_lease_can_write_nothing(memory, fleet, successor_finished):
    first = await fleet.start("--lease", LEASE)
    task = await memory.create_task("Sleep", [Step("s", role="sleeper")], keep_open=True)
    await first.says("pausing")
    await (await fleet.start()).says("waiting")
    if successor_finished:
        await task.set("open", True)
        await until(task, "step.succeeded")
    before = await task.snapshot()

    first.signal(signal.SIGCONT)
    assert await first.says("woke:") == "woke: LeaseLost LeaseLost"
    after = await task.snapshot()
    assert (after.steps, after.facts) == (before.steps, before.facts)

    await task.set("open", True)
    await task.finish()
    outcome = await task.wait(30)
    assert (outcome.results, outcome.facts) == ({"s": "successor"}, {"author": 2, "runs": 1, "open": True})
    assert "note.added" not in [event.type async for event in task.events()]


async def test_losing_the_step_cancels_the_handler_and_the_worker_goes_on(memory, fleet):
    worker = await fleet.start("--lease", LEASE)
    task = await memory.create_task("Survive", [Step("s", role="hang", input=1)])
    await worker.says("hanging")
    worker.signal(signal.SIGSTOP)
    async with running(Coordinator(memory).run()):
        await until(task, "step.lost")
    worker.signal(signal.SIGCONT)
    await worker.says("cancelled")
    assert (await task.wait(30)).facts == {"runs": 1}


async def test_a_handler_that_blocks_the_loop_for_three_leases_succeeds_on_attempt_one(memory, fleet):
    await fleet.start("--lease", LEASE)
    async with running(Coordinator(memory).run()):
        task = await memory.create_task("Block", [Step("s", role="block", input=3 * LEASE)])
        await task.wait(30)
    assert (await task.snapshot()).steps["s"].attempts == 1


async def test_a_handler_that_blocks_the_loop_for_good_loses_the_step_at_its_timeout(memory, fleet):
    await fleet.start()
    async with running(Coordinator(memory).run()):
        task = await memory.create_task("Block", [Step("s", role="block", input=600, timeout=0.3, retries=0)])
        with pytest.raises(TaskFailed, match=r"timed out after 0\.3 s"):
            await task.wait(30)


async def test_a_step_that_kills_its_workers_fails_by_name_and_spares_its_neighbours(memory, fleet):
    neighbours = [Step(f"n{n}", role="neighbour", retries=0, priority=n % 2 * 2) for n in range(6)]
    task = await memory.create_task("Survive", [Step("poison", role="killer", priority=1), *neighbours])
    async with running(Coordinator(memory).run()):
        for losses in range(1, 6):
            worker = await fleet.start("--lease", 0.5)
            assert await worker.ended() == -signal.SIGKILL
            if losses < 5:
                await until(task, "step.lost", "poison", count=losses)
        await fleet.start()
        with pytest.raises(TaskFailed, match=r"poison.*lost its worker 5 times") as failure:
            await task.wait(30)

    assert set(failure.value.outcome.results) == {step.id for step in neighbours}
    lost = [event.step_id async for event in task.events() if event.type == "step.lost"]
    # They go down with it twice. From then on each runs alone.
    assert [lost.count(step.id) for step in neighbours] == [2] * 6
