"""`crew.work` inside an application's own event loop."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest
from redis.asyncio import Redis
from support import real_server, running

from rig.machine import free_port
from workmem_dist import Crew, Step, TaskFailed, connect
from workmem_dist.runtime import concurrency

pytestmark = pytest.mark.anyio


async def cancel_with_asyncio(work, when):
    task = asyncio.create_task(work())
    await when()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def cancel_with_anyio(work, when):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await when()
        group.cancel_scope.cancel()


either_way = pytest.mark.parametrize("cancel", [cancel_with_asyncio, cancel_with_anyio])


@either_way
async def test_cancelled_work_hands_its_steps_back_and_leaks_nothing(tmp_path, cancel):
    crew, all_started = Crew(), asyncio.Barrier(4)

    @crew.agent()
    async def hang(claim):
        await claim.increment("runs")
        await all_started.wait()
        await asyncio.Event().wait()

    with real_server(tmp_path, free_port()) as url:
        tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
        async with connect(url) as memory:
            task = await memory.create_task("Hang", [Step(f"s{n}", retries=0) for n in range(3)])
            await cancel(lambda: crew.work(memory), all_started.wait)
            assert asyncio.all_tasks() <= tasks
            snapshot = await task.snapshot()
            assert ([step.status for step in snapshot.steps.values()], snapshot.facts) == (["ready"] * 3, {})

        async with Redis.from_url(url) as redis, asyncio.timeout(10):
            while len(await redis.client_list()) > 1 or any(
                thread.name.startswith("workmem") for thread in set(threading.enumerate()) - threads
            ):
                await asyncio.sleep(0.01)


@either_way
async def test_work_cancelled_at_any_moment_strands_no_step(memory, cancel):
    crew, finished = Crew(), asyncio.Queue()

    @crew.agent()
    async def count(claim):
        await claim.increment("runs")
        finished.put_nowait(None)

    task = await memory.create_task("Count", [Step(f"s{n}", retries=0) for n in range(600)])
    for turns in range(15):

        async def later(turns=turns, finished=finished):
            if turns % 2:
                await finished.get()
            for _ in range(turns + 1):
                await asyncio.sleep(0)

        await cancel(lambda: crew.work(memory, concurrency=4), later)
        assert not (await task.summary()).counts.get("running")
        finished = asyncio.Queue()
    async with running(crew.work(memory)):
        assert (await task.wait(30)).facts == {"runs": 600}


@either_way
async def test_cancelled_work_lets_the_lifespan_clean_up(memory, cancel):
    entered, closed = asyncio.Event(), []

    async def lifespan():
        entered.set()
        yield
        await asyncio.sleep(0.001)
        closed.append(True)

    crew = Crew(lifespan=lifespan)
    crew.agent()(lambda claim: None)
    await cancel(lambda: crew.work(memory), entered.wait)
    assert closed


class SlowToClose:
    """A crew whose lifespan's clean-up waits for `may_close`."""

    def __init__(self):
        self.entered, self.closing, self.may_close, self.closed = (asyncio.Event() for _ in range(4))
        self.crew = Crew(lifespan=self.lifespan)
        self.crew.agent()(lambda claim: None)

    async def lifespan(self):
        self.entered.set()
        yield
        self.closing.set()
        await self.may_close.wait()
        self.closed.set()

    async def cancelled_work(self, memory):
        work = asyncio.create_task(self.crew.work(memory))
        await self.entered.wait()
        work.cancel()
        await self.closing.wait()
        return work


async def test_no_number_of_cancellations_cuts_the_clean_up_short_or_draws_it_out(memory):
    slow = SlowToClose()
    work = await slow.cancelled_work(memory)
    for turn in range(100):
        work.cancel()
        await asyncio.sleep(0)
        if turn == 50:
            slow.may_close.set()
    assert work.cancelled() and slow.closed.is_set()


async def test_closing_the_memory_waits_for_a_clean_up_that_has_begun(url, namespace):
    slow = SlowToClose()
    async with connect(url, namespace=namespace) as memory:
        work = await slow.cancelled_work(memory)
        asyncio.get_running_loop().call_later(0.05, slow.may_close.set)
    assert slow.closed.is_set()
    await asyncio.wait([work])


async def test_a_clean_up_that_hangs_can_be_timed_out(memory, monkeypatch):
    monkeypatch.setattr(concurrency, "GRACE_SECONDS", 0.05)
    work = await SlowToClose().cancelled_work(memory)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(work, 0.05)


async def test_an_event_loop_that_closes_on_a_worker_hands_its_steps_back(memory, url, namespace):
    crew, started, background = Crew(), asyncio.Event(), []

    @crew.agent()
    async def hang(claim):
        started.set()
        await asyncio.Event().wait()

    async def work():
        async with connect(url, namespace=namespace) as own:
            await crew.work(own)

    async def application():
        background.append(asyncio.create_task(work()))
        await started.wait()

    task = await memory.create_task("Hang", [Step("s", retries=0)])
    await asyncio.to_thread(asyncio.run, application())
    assert (await task.snapshot()).steps["s"].status == "ready"


class Unusual(BaseException):
    pass


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, Unusual])
@pytest.mark.parametrize("role", ["async", "plain"])
async def test_whatever_a_handler_raises_fails_only_its_step(memory, role, error):
    crew = Crew()

    @crew.agent("plain")
    def plain(claim):
        if claim.step.id == "bad":
            raise error

    @crew.agent("async")
    async def coroutine(claim):
        plain(claim)

    steps = [Step("bad", role=role, retries=0), Step("good", role=role, after=["bad"], when="always")]
    task = await memory.create_task("Raise", steps)
    async with running(crew.work(memory)):
        with pytest.raises(TaskFailed, match=error.__name__) as failure:
            await task.wait(10)
    assert failure.value.outcome.results == {"good": None}


async def test_a_handler_that_cancels_its_own_task_fails_its_step(memory):
    crew = Crew()

    @crew.agent()
    async def cancel_itself(claim):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    task = await memory.create_task("Cancel", [Step("s", retries=0)])
    async with running(crew.work(memory)):
        with pytest.raises(TaskFailed, match="CancelledError"):
            await task.wait(10)


async def test_a_handler_that_swallows_its_cancellation_commits_nothing(memory):
    crew = Crew()

    @crew.agent()
    async def swallow(claim):
        await claim.append("attempts", claim.attempt)
        if claim.attempt == 1:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return claim.attempt

    task = await memory.create_task("Swallow", [Step("s", timeout=0.5)])
    async with running(crew.work(memory)):
        outcome = await task.wait(10)
    assert (outcome.results, outcome.facts) == ({"s": 2}, {"attempts": [2]})
