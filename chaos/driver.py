"""Plays the application and the operator for one task, through the same faulty network."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from chaos import journal, plans
from chaos.deployment import Deployment
from chaos.evidence import Event, Evidence, Item, Message
from chaos.handlers import NAMESPACE, step_of
from workmem_dist import Conflict, Memory, NotFound, Outcome, Task, TaskFailed, Unavailable

T = TypeVar("T")
OWN_WRITES = 3
MOST_REPAIRS = 50


async def insist(call: Callable[[], Awaitable[T]]) -> T:
    """For calls that are safe to make again after `Unavailable`."""
    for _ in range(4):
        with suppress(Unavailable):
            return await call()
    return await call()


async def collect(items: Callable[[], AsyncIterator[T]]) -> list[T]:
    async def read() -> list[T]:
        return [item async for item in items()]

    return await insist(read)


def _mail_for(plan: plans.Plan) -> list[tuple[str, str | None]]:
    """The name and the step of each message."""
    letters = [("mail", spec.id) for spec in plan.specs if "receive" in spec.does] * plans.LETTERS
    return [*letters, *(("job", None) for spec in plan.specs if "pool" in spec.does)]


class Driver:
    def __init__(self, memory: Memory, folder: Path, patience: float, actions: Counter[str]) -> None:
        self._memory, self._folder, self._patience, self._actions = memory, folder, patience, actions

    async def run(self, plan: plans.Plan) -> Evidence:
        task, evidence = await self._create(plan), Evidence(plan)
        await asyncio.gather(self._write_facts(task, evidence), self._send(task, evidence))
        try:
            for key, value in plan.corrections:
                if value % 2:  # The others meet the task while it runs.
                    await self._ending(task)
                await insist(partial(task.correct, key, plans.worded(key, value)))
                self._actions["corrections"] += 1
            outcome, evidence.raised = await self._ending(task)
        except TimeoutError as error:
            evidence.stuck = str(error)
        else:
            evidence.status, evidence.errors = outcome.status, outcome.errors
            evidence.results, evidence.facts = outcome.results, outcome.facts
        await self._gather(task, evidence)
        await insist(partial(self._memory.forget, scope=plan.id))
        with suppress(NotFound):
            await insist(task.delete)
        return evidence

    async def ruin(self, plan: plans.Plan, deployment: Deployment) -> Evidence:
        """Damages a task while workers are on it. It is kept open, so that only the damage can end it."""
        assert plan.damage
        task, evidence = await self._create(plan), Evidence(plan)
        deadline = time.monotonic() + self._patience
        while not evidence.failure and time.monotonic() < deadline:
            await deployment.damage(NAMESPACE, task.id, *plan.damage)  # Each time, as a failover can undo it.
            try:
                with suppress(TimeoutError, Unavailable):
                    await task.wait(timeout=1)
                with suppress(Unavailable):
                    await task.context(plans.CONTEXT_BUDGET)  # A key of the wrong type is found by its next use.
            except TaskFailed as failure:
                evidence.failure = str(failure)
        self._actions["tasks damaged"] += 1
        with suppress(NotFound):
            await insist(task.delete)
        return evidence

    async def _create(self, plan: plans.Plan) -> Task:
        facts = {key: plans.worded(key, number) for key, number in (plan.facts | {"stub": 0}).items()}
        create = partial(self._memory.create_task, plans.GOAL, [step_of(spec) for spec in plan.specs], id=plan.id)
        keep_open = bool(plan.damage or _mail_for(plan))  # A task that has ended takes no message.
        return await insist(
            partial(create, facts=facts, constraints=[plans.CONSTRAINT], scope=plan.id, keep_open=keep_open)
        )

    async def _write_facts(self, task: Task, evidence: Evidence) -> None:
        """Nobody else writes these two facts, so each reply is known in advance."""
        for number in range(OWN_WRITES):
            try:
                evidence.totals.append(await task.increment("calls"))
            except Unavailable:
                evidence.totals.append(None)
            try:
                evidence.versions.append(await task.set("turn", number, if_version=number))
            except Conflict:
                evidence.versions.append(-1)
            except Unavailable:
                evidence.versions.append(None)

    async def _send(self, task: Task, evidence: Evidence) -> None:
        """Some come before their step asks, and some after. One with an unknown outcome is followed by another."""
        for name, step in (mail := _mail_for(evidence.plan)):
            while True:
                value = len(evidence.messages)
                with suppress(Unavailable):
                    await task.send(name, value, step=step)
                    break
                evidence.messages.append(Message(step, value, False))
            evidence.messages.append(Message(step, value, True))
            await asyncio.sleep(1 / len(mail))
        if mail:
            await insist(task.finish)

    async def _ending(self, task: Task) -> tuple[Outcome, bool]:
        """Sees the task to an end that no fault caused. Also returns whether `wait` raised."""
        for _ in range(MOST_REPAIRS):
            await self._wait(task)
            # A failover can undo what a read saw. An acknowledged write, here one without effect, rules that out.
            await insist(task.finish)
            outcome, raised = await self._wait(task)
            if not await self._repair(task, outcome):
                return outcome, raised
        raise TimeoutError(f"it still fails after {MOST_REPAIRS} repairs: {outcome.errors}")

    async def _wait(self, task: Task) -> tuple[Outcome, bool]:
        counts, moved = dict[str, int](), time.monotonic()
        began = moved
        while time.monotonic() < min(moved + self._patience, began + 10 * self._patience):
            try:
                return await task.wait(timeout=2), False
            except TaskFailed as failure:
                return failure.outcome, True
            except (TimeoutError, Unavailable):
                summary = await insist(task.summary)
            if summary.counts != counts:
                counts, moved = summary.counts, time.monotonic()
            elif counts.get("waiting"):
                await self._answer(task)
        snapshot = await insist(task.snapshot)
        raise TimeoutError(f"{snapshot.status} with steps {snapshot.counts} and reasons {snapshot.reasons}")

    async def _answer(self, task: Task) -> None:
        for step_id, step in (await insist(task.snapshot)).steps.items():
            if step.status == "waiting" and step.question is not None:
                with suppress(Conflict, Unavailable):
                    answer = f"Yes to: {step.question}" if str(step.question).startswith("May ") else "yes"
                    await task.answer(step_id, answer, question=step.question)
                    self._actions["questions answered"] += 1

    async def _repair(self, task: Task, outcome: Outcome) -> bool:
        """Redoes one step that failed as the docs say it must under faults. That may reopen the others."""
        for step_id, error in outcome.errors.items():
            if error.startswith("EffectUnknown"):
                attempts = (await insist(task.snapshot)).steps[step_id].attempts
                journal.write(self._folder, task.id, journal.Entry("looked-up", step_id, attempts, "", {}))
                acts = journal.effects(journal.read(self._folder, task.id)).get(step_id)
                await insist(partial(task.resolve, step_id, "act", acts[0] if acts else None, happened=bool(acts)))
                self._actions["unknown effects resolved"] += 1
            elif error.startswith("lost its worker"):
                self._actions["steps redone after five lost leases"] += 1
            else:
                continue
            with suppress(Unavailable):
                await task.redo(step_id)
            return True
        return False

    async def _gather(self, task: Task, evidence: Evidence) -> None:
        events = await collect(partial(task.events, follow=False))
        evidence.events = [Event(event.type, event.step_id, event.data, event.at.timestamp()) for event in events]
        output = await collect(partial(task.output, follow=False))
        evidence.output = [
            Item(item.step_id, item.attempt, item.data, int(item.id.split("-")[0]) / 1000) for item in output
        ]
        records = await collect(partial(self._memory.export_records, task.id))
        evidence.records = [(record.key, record.value) for record in records]
        for event in events:
            if event.type == "note.added":
                evidence.notes[event.data["ref"]] = (await insist(partial(task.read, event.data["ref"]))).text
