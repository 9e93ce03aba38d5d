"""Children, timers and locks outlast their workers. benchmarks/scale/waits.py does the same at full size."""

import time

import pytest
from support import ROOT, until

from benchmarks.scale.waiting_crew import logged
from benchmarks.scale.waits import most_inside
from rig.fleet import Fleet
from workmem_dist import Step

pytestmark = [pytest.mark.anyio, pytest.mark.heavy]

OPTIONS = ("--lease", 1)


@pytest.fixture
async def fleet(url, namespace):
    async with Fleet(url, namespace, "benchmarks.scale.waiting_crew:crew", ROOT) as fleet:
        yield fleet


async def test_a_tree_and_a_sleeper_share_one_slot_and_outlast_its_worker(memory, fleet, tmp_path):
    worker = await fleet.start(*OPTIONS, "--concurrency", 1)
    sleeper = Step("sleeper", role="sleeper", input=[str(tmp_path / "log"), [time.time() + 1]], priority=1)
    task = await memory.create_task("Grow", [sleeper, Step("root", role="branch", input=[2, 2, 2, 3])])
    await until(task, "step.succeeded", count=5)
    await worker.kill()
    await fleet.start(*OPTIONS, "--concurrency", 1)
    outcome = await task.wait(30)
    assert (outcome.results["root"], outcome.facts, len(outcome.results)) == (39, {"steps": 39}, 40)
    assert float(logged(tmp_path / "log", "woke-0")[0][1]) >= -0.005


async def test_processes_share_slots_and_a_killed_holders_lock_passes_on(memory, fleet, tmp_path):
    def callers(log, count, slots, seconds):
        return [Step(str(n), role="caller", input=[str(log), {"slots": slots}, seconds]) for n in range(count)]

    holder = await fleet.start(*OPTIONS)
    hangs = await memory.create_task("Hold", callers(tmp_path / "held", 2, 1, 600))
    await until(hangs, "step.waiting")  # So the other holds the lock.
    await hangs.pause()
    await fleet.start_many(2, *OPTIONS)
    await holder.kill()
    task = await memory.create_task("Call", callers(tmp_path / "log", 30, 1, 0.005))
    assert (await task.wait(30)).status == "succeeded"
    assert (most_inside(tmp_path / "log"), len(logged(tmp_path / "log", "in"))) == (1, 30)
