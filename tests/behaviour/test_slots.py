"""A worker's concurrency and a step's timeout bound every handler."""

import asyncio

import pytest
from driving import crew_of, history, run
from support import running, until

from workmem_dist import Step, connect

pytestmark = pytest.mark.anyio


async def test_steps_that_queue_for_a_fact_keep_their_slots(memory):
    async def add_one(claim):
        await claim.update("total", lambda total: total + 1, default=0)

    task, outcome = await run(memory, add_one, [Step(str(n)) for n in range(150)], concurrency=8)

    now = most = 0
    for event in await history(task):
        now += {"step.started": 1, "step.succeeded": -1}.get(event.type, 0)
        most = max(most, now)
    assert outcome.facts == {"total": 150}
    assert most <= 16  # The call that a commit is refused in has already refilled its slot, once.


async def test_a_handler_that_goes_on_after_completing_is_stopped_at_its_timeout(memory):
    stopped = asyncio.Event()

    async def linger(claim):
        await claim.complete("early")
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    task = await memory.create_task("Linger", [Step("a", timeout=1)])
    async with running(crew_of(linger).work(memory)):
        assert (await task.wait(30)).results == {"a": "early"}
        await asyncio.wait_for(stopped.wait(), 30)


async def test_a_step_that_must_run_alone_moves_to_an_empty_worker(memory):
    slow_started = asyncio.Event()

    async def agent(claim):
        if claim.step.id == "slow":
            slow_started.set()
            await asyncio.Event().wait()

    crew = crew_of(agent)
    crew.agent("risky")(agent)
    task = await memory.create_task("Risk", [Step("risky", role="risky")])
    async with running(crew.work(memory, roles=["default"])):
        for _ in range(2):
            assert await memory.claim("risky", wait=20, lease=0.2)  # Dropped at once, so its lease runs out.
        await until(task, "step.lost", count=2)
    await memory.create_task("Be slow", [Step("slow")])
    first = await memory.claim("risky")
    async with running(crew.work(memory)):
        await slow_started.wait()
        await first.release()
        await until(task, "step.started", count=4)
        async with running(crew.work(memory)):
            assert (await task.wait(30)).status == "succeeded"


@pytest.mark.parametrize("cancelled_first", [True, False])
async def test_closing_the_memory_stops_its_worker_cleanly(memory, url, namespace, cancelled_first):
    started = asyncio.Event()

    async def hang(claim):
        started.set()
        await asyncio.Event().wait()

    task = await memory.create_task("Hang", [Step("a")])
    async with connect(url, namespace=namespace) as own:
        worker = asyncio.create_task(crew_of(hang).work(own))
        await started.wait()
        if cancelled_first:
            worker.cancel()
    await asyncio.wait([worker])
    assert worker.cancelled()
    assert (await task.summary()).counts == {"ready": 1}


async def test_work_that_is_left_to_a_waking_worker_is_passed_on_when_it_fills_up(memory, monkeypatch):
    monkeypatch.setattr("workmem_dist.runtime.claimer.RECHECK_SECONDS", 600)
    everyone = asyncio.Barrier(4)

    async def meet(claim):
        await everyone.wait()

    async with running(*(crew_of(meet).work(memory, concurrency=1) for _ in range(4))):
        for _ in range(10):
            tasks = await asyncio.gather(*(memory.create_task("Meet", [Step("a")]) for _ in range(4)))
            assert [(await task.wait(30)).status for task in tasks] == ["succeeded"] * 4
