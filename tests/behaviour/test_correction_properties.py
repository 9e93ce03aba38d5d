"""Random plans, corrected and redone at random moments, end as a fresh run with the right values would.

WORKMEM_TEST_SEEDS=5000 tries more plans.
"""

import asyncio
import json
import os
import random
from contextlib import aclosing, suppress

import pytest
from driving import claimed, crew_of, ending, history
from random_agent import Agent, take, write
from random_plans import BASE, WAYS, random_plan
from stream_contract import assert_replay_gives
from support import running

from workmem_dist import Conflict, Step

pytestmark = pytest.mark.anyio

SEEDS = int(os.environ.get("WORKMEM_TEST_SEEDS", 300))
QUICK_SEEDS = 20
PATIENCE = 45


def asks(event):
    return event.type == "step.waiting" and event.data["for"] in ("answer", "approval")


def asks_consent(event):
    return asks(event) and json.loads(event.data["detail"]).startswith("Step '")


class Operator:
    """Follows one task and answers its questions. "again" repeats an effect, as a fresh run would."""

    def __init__(self, task):
        self.task, self._cursor = task, None

    async def follow(self, count=None):
        """For so many events, or to the end."""
        async with aclosing(self.task.events(self._cursor)) as events:
            async for event in events:
                self._cursor = event.id
                if asks(event):
                    question = json.loads(event.data["detail"])
                    answer = "again" if asks_consent(event) else f"yes to {question}"
                    with suppress(Conflict):  # A correction took the question back.
                        await self.task.answer(event.step_id, answer, question=question)
                if count is not None and (count := count - 1) <= 0:
                    return

    async def end(self):
        await self.follow()
        outcome, snapshot = await ending(self.task), await self.task.snapshot()
        assert_replay_gives(snapshot, await history(self.task))
        facts = {key: sorted(value) if key == "list" else value for key, value in outcome.facts.items()}
        facts = {key: key.startswith("wording") or value for key, value in facts.items()}
        parts = {"result": outcome.results, "fact": facts, "constraint": snapshot.constraints}
        parts["error"] = dict.fromkeys(outcome.errors, True)
        return {"status": outcome.status} | {f"{part} {key}": parts[part][key] for part in parts for key in parts[part]}


async def disturb(operator, facts, rng, moves):
    task = operator.task
    for _ in range(rng.randrange(1, 5)):
        count = None if rng.random() < 0.5 else rng.randrange(1, 25)
        await operator.follow(count)
        moment = "at the end" if count is None else f"after {count} events"
        if rng.random() < 0.7:
            key = rng.choice(BASE)
            facts[key] = f"{key} is {rng.randrange(4)}"
            moves.append(f"{moment}, correct to {facts[key]!r}")
            await task.correct(key, facts[key])
            continue
        name, step = rng.choice(sorted((await task.snapshot()).steps.items()))
        with suppress(Conflict):  # An earlier correction has reached it meanwhile.
            if step.status in ("succeeded", "failed"):
                moves.append(f"{moment}, redo {name}")
                await task.redo(name)
            elif step.status in ("running", "waiting") and name[1:].isdigit():
                await task.skip(name)
                moves.append(f"{moment}, skip {name}, and then redo it")
                await operator.follow(rng.randrange(1, 10))
                await task.redo(name)


def differences(found, wanted):
    keys = [key for key in sorted(found | wanted) if found.get(key) != wanted.get(key)]
    return [f"{key}: {found.get(key)!r}, but fresh {wanted.get(key)!r}" for key in keys]


def unasked(events, effects):
    """What happened without consent to steps that had acted."""
    acted, ended, faults = set(), set(), []
    for event in events:
        step = event.step_id
        if asks_consent(event):
            acted.discard(step)
            ended.discard(step)
        elif event.type in ("step.started", "step.skipped") and step in ended:
            faults.append(f"{step} had acted, and nobody was asked before {event.type}")
        elif event.type == "step.skipped" and step in acted:
            faults.append(f"{step} had acted in an unfinished run, and nobody was asked before it was skipped")
        elif event.type == "step.started" and (step, int(event.data["attempt"])) in effects:
            faults += [f"{step} acted twice, and nobody was asked"] * (step in acted)
            acted.add(step)
        elif event.type in ("step.succeeded", "step.failed") and step in acted:
            ended.add(step)
    return list(dict.fromkeys(faults))


async def faults_of(memory, agent, rng, moves):
    steps, facts = random_plan(rng), {key: f"{key} is {rng.randrange(4)}" for key in BASE}

    async def start(name):
        return Operator(await memory.create_task("Work", steps, facts=facts, id=name))

    corrected = await start("corrected")
    await disturb(corrected, facts, rng, moves)
    found, fresh = await corrected.end(), await (await start("fresh")).end()
    wanted, effects = dict(fresh), agent.effects["corrected"]
    for step, _ in effects:  # A withdrawn step that had acted is listed even if it is not needed.
        if f"result {step}" not in wanted and f"error {step}" not in wanted:
            found.pop(f"error {step}", None)
    for step in agent.racers:  # Whether a loser fails before it is cancelled is down to chance.
        found[f"error {step}"] = wanted[f"error {step}"] = None
    faults = differences(found, wanted)
    if faults and (unsure := differences(await (await start("second")).end(), fresh)):
        return ["two fresh runs differ", *unsure]
    return faults + unasked(await history(corrected.task), effects)


async def check(memory, seed):
    agent, moves = Agent(random.Random(seed)), []
    async with running(crew_of(agent.handle).work(memory, concurrency=4)):
        try:
            async with asyncio.timeout(PATIENCE):
                faults = await faults_of(memory, agent, random.Random(seed), moves)
        except TimeoutError:
            stuck = [await memory.task(task.id).snapshot() for task in await memory.tasks("running")]
            faults = [f"{task.id} is stuck: {task.counts} {task.reasons}" for task in stuck] or ["out of time"]
    if faults:
        parts = {f"Seed {seed}": faults, "The operator": moves}
        parts |= {f"Runs of the {name} task": [run.account for run in runs] for name, runs in agent.runs.items()}
        pytest.fail("\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in parts.items()), pytrace=False)


def cases():
    """fakeredis runs the scripts slowly, so it gets only a few plans."""
    for seed in range(SEEDS):
        yield pytest.param("real", seed, marks=[pytest.mark.heavy] * (seed >= QUICK_SEEDS))
    yield from (pytest.param("fake", seed, marks=pytest.mark.heavy) for seed in range(3))


@pytest.mark.parametrize(("url", "seed"), list(cases()), indirect=["url"])
async def test_a_corrected_plan_ends_as_a_fresh_run(memory, seed):
    await check(memory, seed)


async def test_every_way_of_reading_finds_its_value(memory):
    """A way that found nothing would agree with a fresh run, and prove nothing."""
    await memory.create_task("Work", [Step("s0"), Step("s1", after="s0"), Step("s2", after="s1")])
    writer = await claimed(memory)
    await write(writer, ["set", "note", "slot", "tally", "trail"], 7)
    await write(writer, ["constrain"], 14)
    await writer.complete("rs0 is 7")
    await (await claimed(memory)).complete()
    reader = await claimed(memory)
    for kind, ways in WAYS.items():
        for way in ways:
            assert await take(reader, way, f"{kind}s0" if len(kind) == 1 else kind) == [7], (kind, way)
    await reader.complete()
