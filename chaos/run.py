"""One run on one deployment: start everything, drive tasks under faults, then check."""

import asyncio
import itertools
import random
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from chaos.audit import Audit, Tally
from chaos.breaches import Breach
from chaos.cluster import Sharded
from chaos.deployment import Deployment, Single, Watched
from chaos.driver import Driver, insist
from chaos.faults import Faults
from chaos.handlers import NAMESPACE, count_tokens, step_of
from chaos.leftovers import FLEETING_TASKS, leftovers
from chaos.plans import COST, GOAL, PER_MINUTE, Spec, random_damage, random_plan
from chaos.roster import Roster
from rig.fleet import Fleet
from workmem_dist import Memory, NotFound, TaskFailed, Unavailable, WorkmemError, connect

TOPOLOGIES: dict[str, type[Deployment]] = {"single": Single, "sentinel": Watched, "cluster": Sharded}
TASKS_TO_A_DAMAGED_ONE = 40


async def run(
    folder: Path, tally: Tally, goes_on: Callable[[], bool], at_once: int, seed: int, patience: float
) -> None:
    """Starts tasks on the topology that `folder` is named for, while `goes_on`."""
    numbers, audit = itertools.count(), Audit(folder, tally)
    folder.mkdir()

    async def drive(driver: Driver) -> None:
        while goes_on():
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
            audit.add(evidence)

    async with AsyncExitStack() as stack:
        deployment = TOPOLOGIES[folder.name](folder, tally.faults)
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
            group.create_task(_press_on_the_rate(memory, stop))
            await asyncio.gather(_leave_to_expire(memory), *(drive(driver) for _ in range(at_once)))
            stop.set()
        if not tally.breaches:
            tally.breaches += [("all", breach) for breach in await leftovers(deployment, memory, neighbour)]
        await roster.dismiss()
    tally.breaches += [("all", Breach("10", crash)) for crash in roster.crashes]
    audit.finish()


async def _leave_to_expire(memory: Memory) -> None:
    """Tasks that only retention deletes. Each leaves a long-term record as proof that it lived to succeed."""
    for number in range(FLEETING_TASKS):
        steps = [step_of(Spec(f"s{number}", 0, does=["promote"]))]
        await insist(partial(memory.create_task, GOAL, steps, id=f"f{number}", retention=1, scope="fleeting"))
        await asyncio.sleep(1)


async def _press_on_the_rate(memory: Memory, stop: asyncio.Event) -> None:
    """Keeps more steps asking than the rate admits. They wait for up to a minute, so they have tasks of their own."""
    steps = [step_of(Spec(f"s{number}", 0, does=["meter"])) for number in range(2 * PER_MINUTE // COST)]
    numbers = itertools.count()
    while not stop.is_set():
        task = await insist(partial(memory.create_task, GOAL, steps, id=f"m{next(numbers)}"))
        while not stop.is_set():
            with suppress(TimeoutError, Unavailable):
                with suppress(TaskFailed):  # A step may lose five leases.
                    await task.wait(timeout=1)
                break
        with suppress(NotFound):
            await insist(task.delete)
