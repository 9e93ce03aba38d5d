"""Timeouts, cancellation and SIGTERM in a worker process, whatever the handler does."""

import asyncio
import signal

import pytest
from support import until

from workmem_dist import Step, TaskFailed

pytestmark = pytest.mark.anyio

HANGERS = ["hang", "hang-in-thread", "deaf"]


async def test_a_hung_handler_loses_the_step_at_its_timeout_and_frees_its_slot(memory, fleet):
    worker = await fleet.start("--concurrency", 1, "--no-coordinator")
    steps = [Step(role, role=role, input=2, timeout=0.2, retries=1) for role in HANGERS]
    task = await memory.create_task("Hang", [*steps, Step("last", role="echo", after=HANGERS, when="always")])
    with pytest.raises(TaskFailed) as failure:
        await task.wait(30)
    assert failure.value.outcome.results == {"last": None}
    states = (await task.snapshot()).steps
    for role in HANGERS:
        assert (states[role].attempts, states[role].error) == (2, "timed out after 0.2 s (the step's timeout)")
    await worker.says("cancelled")


@pytest.mark.parametrize("action", ["cancel", "delete"])
async def test_ending_the_task_cancels_its_handler(memory, fleet, action):
    worker = await fleet.start("--concurrency", 1)
    task = await memory.create_task("Hang", [Step("s", role="hang", input=1)])
    await worker.says("hanging")
    await getattr(task, action)()
    await worker.says("cancelled")
    following = await memory.create_task("Go on", [Step("s", role="echo", input="fine")])
    assert (await following.wait(30)).results == {"s": "fine"}


async def test_five_workers_in_a_row_ended_by_sigterm_cost_no_retry(memory, fleet):
    task = await memory.create_task("Persist", [Step("s", role="hang", input=5, retries=0)])
    for count in range(1, 6):
        worker = await fleet.start("--grace", 0.5 if count == 1 else 60)
        await worker.says("hanging")
        worker.signal(signal.SIGTERM)
        # The first waits out its grace. The others are hurried by more signals, which go on through their clean-up.
        while count > 1 and worker.process.returncode is None:
            worker.signal(signal.SIGTERM)
            await asyncio.sleep(0.02)
        await until(task, "step.released", count=count)
    await fleet.start()
    assert (await task.wait(30)).facts == {"runs": 1}
    assert [await worker.ended() for worker in fleet.workers[:5]] == [0] * 5
    assert "step.lost" not in [event.type async for event in task.events()]


async def test_sigterm_lets_a_running_step_finish_and_takes_no_new_one(memory, fleet):
    worker = await fleet.start()
    task = await memory.create_task("Finish", [Step("s", role="gated"), Step("next", role="echo", after=["s"])])
    await worker.says("waiting")
    worker.signal(signal.SIGTERM)
    await task.set("open", True)
    assert await worker.ended() == 0
    steps = (await task.snapshot()).steps
    assert (steps["s"].status, steps["next"].status) == ("succeeded", "ready")


@pytest.mark.parametrize("role", HANGERS)
async def test_no_handler_holds_up_a_shutdown(memory, fleet, role):
    worker = await fleet.start()
    task = await memory.create_task("Hang", [Step("s", role=role, input=1, retries=0)])
    await worker.says("hanging")
    worker.signal(signal.SIGTERM)
    worker.signal(signal.SIGINT)  # A second signal ends the grace. Two of one kind might arrive as one.
    assert await worker.ended() == 0
    assert (await task.snapshot()).steps["s"].status == "ready"
    assert not [line for line in worker.lines if "Traceback" in line]
