"""One run on one deployment: start everything, drive tasks under faults, then check."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from chaos import journal
from chaos.checker import Breach, check
from chaos.deployment import Deployment, until
from chaos.driver import Driver, collect, insist
from chaos.evidence import Evidence
from chaos.faults import Faults
from chaos.handlers import NAMESPACE, count_tokens, step_of
from chaos.plans import GOAL, Spec, random_damage, random_plan
from chaos.roster import Roster
from rig.fleet import Fleet
from workmem_dist import Memory, TaskFailed, WorkmemError, connect

TASKS_AT_ONCE = 24
FLEETING_TASKS = 5
TASKS_TO_A_DAMAGED_ONE = 40
COUNTED_EVENTS = {"step.started": "attempts", "step.lost": "leases lost", "step.conflicted": "conflicts"}


@dataclass
class Tally:
    work: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    breaches: list[tuple[str, Breach]] = field(default_factory=list)


async def run(folder: Path, replicated: bool, seed: int, steps: int, faults: int, patience: float) -> Tally:
    """Starts tasks until both `steps` and `faults` are reached, or one is stuck."""
    tally, numbers = Tally(), itertools.count()
    at_once = min(TASKS_AT_ONCE, steps // 100 + 1)
    folder.mkdir()

    async def drive(driver: Driver) -> None:
        while (tally.work["steps"] < steps or tally.faults.total() < faults) and not tally.breaches:
            number = next(numbers)
            task_id = f"t{number}"
            rng = random.Random(f"{seed} {folder.name} {task_id}")
            plan = random_plan(task_id, rng)
            plan.damage = random_damage(rng) if number % TASKS_TO_A_DAMAGED_ONE == 1 else None
            try:
                evidence = await (driver.ruin(plan, deployment) if plan.damage else driver.run(plan))
            except WorkmemError as error:
                promise = "16" if isinstance(error, TaskFailed) else "10"
                tally.breaches.append((task_id, Breach(promise, f"a call raised {error!r}")))
                return
            (folder / f"{task_id}.evidence").write_bytes(msgspec.json.encode(evidence))
            tally.work.update(tasks=1, steps=len(evidence.results))
            if evidence.stuck:
                tally.breaches.append((task_id, Breach("stuck", evidence.stuck)))

    async with AsyncExitStack() as stack:
        deployment = Deployment(folder, replicated, tally.faults)
        await deployment.start(stack)
        memory, neighbour = [
            await stack.enter_async_context(connect(deployment.url, namespace=name, tokenizer=count_tokens))
            for name in (NAMESPACE, "neighbour")
        ]
        await neighbour.create_task("Stay untouched", [step_of(Spec("s0", 0))], id="t0")
        fleet = await stack.enter_async_context(Fleet(deployment.url, NAMESPACE))
        roster = Roster(fleet, deployment.url, folder)
        stop, driver = asyncio.Event(), Driver(memory, folder, patience, tally.work)
        async with asyncio.TaskGroup() as group:
            group.create_task(Faults(deployment, roster, folder, tally.faults).run(f"{seed} {folder.name}", stop))
            await asyncio.gather(_leave_to_expire(memory), *(drive(driver) for _ in range(at_once)))
            stop.set()
        if not tally.breaches:
            tally.breaches += [("all", breach) for breach in await _leftovers(deployment, memory, neighbour)]
        await roster.dismiss()
    tally.breaches += [("all", Breach("10", crash)) for crash in roster.crashes]
    _check_tasks(folder, tally)
    return tally


async def _leave_to_expire(memory: Memory) -> None:
    """Tasks that only retention deletes. Each leaves a long-term record as proof that it lived to succeed."""
    for number in range(FLEETING_TASKS):
        steps = [step_of(Spec(f"s{number}", 0, does=["promote"]))]
        await insist(partial(memory.create_task, GOAL, steps, id=f"f{number}", retention=1, scope="fleeting"))
        await asyncio.sleep(1)


async def _leftovers(deployment: Deployment, memory: Memory, neighbour: Memory) -> list[Breach]:
    breaches, keys = [], list[str]()

    async def is_clean() -> bool:
        keys[:] = await deployment.primary.ask("KEYS", f"workmem:{NAMESPACE}:*:task:*")
        return not keys

    try:
        await until("the tasks' keys to go", is_clean)
    except TimeoutError:
        breaches.append(Breach("8", f"{len(keys)} keys outlived their tasks, such as {keys[:3]}"))
    if len(records := await collect(partial(memory.export_records, "fleeting"))) != FLEETING_TASKS:
        breaches.append(Breach("8", f"{FLEETING_TASKS} tasks that expired left {len(records)} records"))
    if not await deployment.primary.ask("KEYS", "workmem:neighbour:*:task:*"):
        breaches.append(Breach("8", "the keys of a live task are gone, or are no longer named as this check expects"))
    step = (await neighbour.task("t0").snapshot()).steps["s0"]
    if (step.status, step.attempts) != ("ready", 0) or await collect(neighbour.export_records):
        breaches.append(Breach("9", "the neighbouring namespace was touched"))
    return breaches


def _check_tasks(folder: Path, tally: Tally) -> None:
    """Runs after the last worker has gone, so that no late write to a journal is missed."""
    for path in sorted(folder.glob("*.evidence")):
        evidence = msgspec.json.decode(path.read_bytes(), type=Evidence)
        tally.work.update(COUNTED_EVENTS[event.type] for event in evidence.events if event.type in COUNTED_EVENTS)
        found = [(path.stem, breach) for breach in check(evidence, journal.read(folder, path.stem))]
        tally.breaches += [breach for breach in found if breach not in tally.breaches]
