"""Whole plans, and shared facts, on two worker processes."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

from workmem_dist import Step

pytestmark = pytest.mark.anyio

DATA = os.environ.get("WORKMEM_TEST_DATA")
WORKFLOWS = sorted(Path(DATA, "plans_wfinstances").resolve().glob("*.json")) if DATA else []


async def check_workflow(memory, fleet, parents):
    workers = await fleet.start_many(2)
    task = await memory.create_task("Run", [Step(id, role="node", after=after) for id, after in parents.items()])
    outcome = await task.wait(60)
    for worker in workers:
        worker.signal(signal.SIGTERM)
    assert [await worker.ended() for worker in workers] == [0, 0]

    assert outcome.results == {
        id: {"id": id, "given": {parent: parent for parent in after}} for id, after in parents.items()
    }
    ran = [[line.removeprefix("ran ") for line in worker.lines if line.startswith("ran ")] for worker in workers]
    assert sorted(ran[0] + ran[1]) == sorted(parents)
    assert {step.attempts for step in (await task.snapshot()).steps.values()} == {1}
    return ran


@pytest.mark.skipif(not DATA, reason="needs recorded workflows in WORKMEM_TEST_DATA")
@pytest.mark.parametrize("path", WORKFLOWS or [None], ids=lambda path: path and path.stem)
async def test_a_recorded_workflow_runs_each_step_once_on_its_parents_results(memory, fleet, path):
    assert path, "WORKMEM_TEST_DATA has no plans_wfinstances/*.json"
    steps = json.loads(path.read_bytes())["workflow"]["specification"]["tasks"]
    await check_workflow(memory, fleet, {step["id"]: step["parents"] for step in steps})


async def test_a_generated_workflow_runs_each_step_once_on_its_parents_results(memory, fleet):
    chance, parents = random.Random(1), {}
    for layer, width in enumerate([1, 1100, 1, 300, 20, 600, 1, 98, 1]):
        earlier = list(parents)
        for number in range(width):
            count = len(earlier) if width == 1 else min(chance.randint(1, 4), len(earlier))
            parents[f"{layer}.{number}"] = chance.sample(earlier, count)
    shuffled = dict(chance.sample(list(parents.items()), len(parents)))
    assert all(await check_workflow(memory, fleet, shuffled)), "one worker ran nothing"


async def test_writes_of_failed_attempts_never_count(memory, fleet):
    await fleet.start_many(2)
    task = await memory.create_task("Count", [Step(f"s{n}", role="tally", input=n) for n in range(200)])
    outcome = await task.wait(60)
    assert outcome.facts["counter"] == outcome.facts["updated"] == 200
    assert sorted(outcome.facts["list"]) == list(range(200))
    assert len(set(outcome.results.values())) == 2
    steps = (await task.snapshot()).steps
    assert [steps[f"s{n}"].attempts for n in range(200)] == [1 if n % 3 else 2 for n in range(200)]


async def test_forty_steps_that_get_then_set_end_at_forty(memory, fleet):
    await fleet.start_many(2)
    task = await memory.create_task("Count", [Step(f"s{n}", role="get-then-set", retries=0) for n in range(40)])
    outcome = await task.wait(60)
    assert outcome.facts == {"total": 40}
    assert sorted(outcome.results.values()) == list(range(40))
    assert "step.conflicted" in [event.type async for event in task.events()]
