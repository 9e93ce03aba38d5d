"""On random plans that read with `get` alone, a correction redoes all that it must and no more."""

import asyncio
import random
from collections import defaultdict

import pytest
from driving import crew_of, ending, history
from stream_contract import assert_replay_gives
from support import running

from workmem_dist import PermanentError, Step

pytestmark = pytest.mark.anyio

BASE = ["a", "b", "c", "d"]
SEEDS = 12


def random_plan(rng):
    steps, ancestors = [], {}
    for number in range(rng.randrange(4, 16)):
        name = f"s{number}"
        after = rng.sample(list(ancestors), min(len(ancestors), rng.randrange(3)))
        ancestors[name] = {*after, *(above for parent in after for above in ancestors[parent])}
        habits = {
            "reads": rng.sample(BASE, rng.randrange(3)) + [f"out:{above}" for above in sorted(ancestors[name])[:2]],
            "modulus": rng.choice([2, 3, 1000]),
            "does": rng.sample(["set", "maybe-set", "count", "list", "update", "plan", "fail"], rng.randrange(4)),
        }
        when = rng.choice(["succeeded"] * 6 + ["always", "failed"]) if after else "succeeded"
        steps.append(Step(name, after=after, input=habits, when=when, allow_failure=rng.random() < 0.5))
    return steps


def agent_for(runs, rng):
    async def agent(claim):
        name, habits = claim.step.id, claim.step.input
        seen = {key: await claim.get(key, 0) for key in habits["reads"]} | await claim.inputs()
        await asyncio.sleep(rng.random() / 300)  # Varies the interleaving.
        value = (sum(seen.values()) + habits.get("offset", 0) + len(name)) % habits["modulus"]
        does = habits["does"]
        runs[name].append((seen, await claim.errors(), habits))
        if "fail" in does and value % 3 == 0:
            raise PermanentError("unlucky")
        if "set" in does or ("maybe-set" in does and value % 2):
            await claim.set(f"out:{name}", value)
        if "count" in does and value:
            await claim.increment("count", value)
        if "list" in does and value % 2 == 0:
            await claim.append("list", f"{name}={value}")
        if "update" in does:
            await claim.update("sum", lambda total: total + value, default=0)
        if "plan" in does:
            extra = {"reads": ["a"], "modulus": 7, "does": ["count", "list"]}
            added = [Step(f"{name}.{n}", input=extra | {"offset": n * value}) for n in range(value % 3)]
            await claim.add_steps([*added, Step(f"{name}.join", after=[step.id for step in added], input=extra)])
        return value

    return agent


def comparable(outcome):
    return outcome.status, outcome.results, outcome.facts | {"list": sorted(outcome.facts.get("list", []))}


# The later seeds give plans in which a step first succeeds after its dependants have run.
@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 26, 116, 138, 219, 386, 438, 489}))
async def test_corrections_at_any_moment_end_as_a_fresh_run(memory, seed):
    rng = random.Random(seed)
    steps, facts = random_plan(rng), {key: rng.randrange(10) for key in BASE}
    async with running(crew_of(agent_for(defaultdict(list), rng)).work(memory, concurrency=4)):
        task = await memory.create_task("Corrected", steps, facts=facts)
        for _ in range(rng.randrange(1, 5)):
            await (ending(task) if rng.random() < 0.4 else asyncio.sleep(rng.random() / 50))
            key = rng.choice(BASE)
            facts[key] = rng.randrange(10)
            await task.correct(key, facts[key])
        corrected = await ending(task)
        assert_replay_gives(await task.snapshot(), await history(task))
        fresh = await ending(await memory.create_task("Fresh", steps, facts=facts))
    assert comparable(corrected) == comparable(fresh)
    assert corrected.errors.keys() == fresh.errors.keys()


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_only_steps_that_relied_on_a_change_run_again(memory, seed):
    rng, runs = random.Random(-seed), defaultdict(list)
    # An updater relies on the updates before it, which the handler's own record of what it saw cannot show.
    steps = random_plan(rng)
    for step in steps:
        step.input["does"] = [habit for habit in step.input["does"] if habit != "update"]
    async with running(crew_of(agent_for(runs, rng)).work(memory, concurrency=4)):
        task = await memory.create_task("Corrected", steps, facts=dict.fromkeys(BASE, 1))
        await ending(task)
        preview = await task.correct("b", 2, dry_run=True)
        assert all(len(seen) == 1 for seen in runs.values())
        before = set(runs)
        assert set(preview.relied) == {name for name, seen in runs.items() if "b" in seen[0][0]}
        await task.correct("b", 2)
        await ending(task)
    for name, seen in runs.items():
        assert len(seen) == 1 or (len(seen) == 2 and seen[0] != seen[1]), name
        if len(seen) == 2 and name in before and "." not in name:
            assert name in preview.relied + preview.may_follow
