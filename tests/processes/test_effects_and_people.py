"""Effects, questions and spending, with workers that are killed."""

import signal
from pathlib import Path

import pytest
from support import real_server, until

from rig.fleet import Fleet
from rig.machine import free_port
from workmem_dist import Conflict, Step, TaskFailed, connect

pytestmark = pytest.mark.anyio


def fleet_at(url, namespace):
    return Fleet(url, namespace, "effects_crew:crew", Path(__file__).parent)


@pytest.fixture
async def fleet(url, namespace):
    async with fleet_at(url, namespace) as fleet:
        yield fleet


@pytest.fixture
def ledger(tmp_path):
    (ledger := tmp_path / "ledger").touch()
    return ledger


async def killed_while_charging(memory, fleet, ledger, moment, idempotent=False):
    """A task whose first worker has died at that moment, and which a second has taken on."""
    order = {"ledger": str(ledger), "die": moment, "idempotent": idempotent}
    first = await fleet.start("--lease", 0.5)
    task = await memory.create_task("Charge", [Step("s", role="charge", input=order)])
    assert await first.ended() == -signal.SIGKILL
    await fleet.start()
    return task


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_kill_outside_once_leaves_one_effect(memory, fleet, ledger, moment):
    task = await killed_while_charging(memory, fleet, ledger, moment)
    assert (await task.wait(30)).results == {"s": "receipt"}
    assert len(ledger.read_text().splitlines()) == 1


@pytest.mark.parametrize(("moment", "happened"), [("inside, before the effect", 0), ("inside, after the effect", 1)])
async def test_a_kill_inside_once_stops_the_step_until_it_is_resolved(memory, fleet, ledger, moment, happened):
    task = await killed_while_charging(memory, fleet, ledger, moment)
    with pytest.raises(TaskFailed, match="EffectUnknown"):
        await task.wait(30)
    assert len(ledger.read_text().splitlines()) == happened

    await task.resolve("s", "charge", "looked up" if happened else None, happened=bool(happened))
    await task.redo("s")
    assert (await task.wait(30)).results == {"s": "looked up" if happened else "receipt"}
    assert len(ledger.read_text().splitlines()) == 1


async def test_a_kill_inside_an_idempotent_effect_repeats_its_key(memory, fleet, ledger):
    task = await killed_while_charging(memory, fleet, ledger, "inside, after the effect", idempotent=True)
    await task.wait(30)
    first, second = ledger.read_text().splitlines()
    assert first == second


async def test_open_questions_survive_a_restart_of_every_process(tmp_path, namespace):
    server = (tmp_path, free_port(), "--appendonly", "yes", "--appendfsync", "always")
    with real_server(*server) as url:
        async with connect(url, namespace=namespace) as memory, fleet_at(url, namespace) as fleet:
            await fleet.start_many(2)
            task = await memory.create_task("Ask", [Step(id, role="ask", retries=0) for id in "abc"], id="t")
            await until(task, "step.waiting", count=3)

    with real_server(*server) as url:
        async with connect(url, namespace=namespace) as memory, fleet_at(url, namespace) as fleet:
            await fleet.start_many(2)
            task = memory.task("t")
            questions = {id: (step.status, step.question) for id, step in (await task.snapshot()).steps.items()}
            assert questions == {id: ("waiting", f"What for {id}?") for id in "abc"}
            await task.answer("c", "for c")
            await task.answer("b", "for b")
            with pytest.raises(Conflict):
                await task.answer("b", "for b, again")
            await task.answer("a", "for a")
            assert (await task.wait(30)).results == {id: f"for {id}" for id in "abc"}


async def test_ten_of_twenty_reservations_fit_the_limit(memory, fleet):
    workers = await fleet.start_many(3, "--concurrency", 7)
    steps = [Step(f"s{n}", role="spend", retries=0) for n in range(20)]
    task = await memory.create_task("Spend", steps, spend_limit=10_000)
    await until(task, "task.paused")
    await until(task, "step.succeeded", count=10)
    for worker in workers:
        worker.signal(signal.SIGTERM)
        await worker.ended()
    paused = await task.snapshot()
    assert (paused.status, paused.spent, paused.counts["succeeded"]) == ("paused", 10_000, 10)
    assert sum(line.startswith("spending") for worker in workers for line in worker.lines) == 10

    await task.resume(spend_limit=20_000)
    await fleet.start()
    assert len((await task.wait(30)).results) == 20
    assert (await task.snapshot()).spent == 20_000
