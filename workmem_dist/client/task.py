"""A handle on one task. Its writes land at once."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any

from workmem_dist.client.effects import record_effect
from workmem_dist.client.spending import check_tokens
from workmem_dist.client.superseding import supersede
from workmem_dist.client.view import View, redo_request
from workmem_dist.diagnostics import snapshots
from workmem_dist.errors import Conflict, NotFound, TaskFailed, Unavailable
from workmem_dist.model.bulky import pack
from workmem_dist.model.names import check_count, check_name, check_text, milliseconds
from workmem_dist.model.plan import Step
from workmem_dist.model.records import Correction, Event, Fact, Outcome, SeenContext, Snapshot, TaskSummary
from workmem_dist.model.stored import Write, encode_amount
from workmem_dist.model.values import decode, encode
from workmem_dist.retrieval.inputs import Standpoint
from workmem_dist.runtime.concurrency import wait_for
from workmem_dist.runtime.services import Services
from workmem_dist.store.context_log import contexts_of
from workmem_dist.store.events import task_events
from workmem_dist.store.namespace import Outdated
from workmem_dist.store.task_store import TaskStore
from workmem_dist.transaction import corrections
from workmem_dist.transaction.plan_edits import Additions
from workmem_dist.transaction.staged_fact import updating

RECHECK_SECONDS = 2
REDO_CHOICES = {"yes": "yes", "true": "yes", "again": "again", "no": "no", "false": "no"}


class Task(View):
    """It stays with the task that it first met: after that is deleted, a new one of the same id is a stranger."""

    def __init__(self, services: Services, id: str, store: TaskStore | None = None) -> None:
        self.id = id
        self._services = services
        self._found = store

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    async def get(self, key: str, default: Any = None, *, type: Any = None) -> Any:
        """A fact's value, as `type` if given, or `default` if it is not set."""
        store = await self._store()
        fact = await store.fact(check_name(key, "fact key"))
        return default if fact.kind == "unset" else decode(await store.fact_json(key, fact), type)

    async def fact(self, key: str) -> Fact:
        """A fact with its version and author. Raises `NotFound` if it is not set."""
        store = await self._store()
        fact = await store.fact(check_name(key, "fact key"))
        if fact.kind == "unset":
            raise NotFound(f"task {self.id!r} has no fact {key!r}")
        return Fact(decode(await store.fact_json(key, fact)), fact.version, fact.author)

    async def set(self, key: str, value: Any, *, promote: bool = False, if_version: int | None = None) -> int:
        """Returns the new version. Raises `Conflict` unless the fact is at `if_version`, where 0 means not set."""
        expect = None if if_version is None else check_count(if_version, "if_version")
        return int((await self._write(key, "set", encode(value, f"fact {key!r}"), bool(promote), expect))["version"])

    async def unset(self, key: str) -> None:
        await self._write(key, "unset", "null", promote=False)

    async def update(self, key: str, fn: Callable[[Any], Any], *, default: Any = None) -> Any:
        """Sets a fact to `fn(value)` and returns that. `fn` must be pure: it is applied again after a conflict."""
        store, change = await self._store(), updating(check_name(key, "fact key"), fn, default)
        async with self._services.update_turn(store, key):
            while True:
                fact = await store.fact(key)
                encoded = str(change(None if fact.kind == "unset" else await store.fact_json(key, fact)))
                try:
                    await self._write(key, "set", encoded, expect=fact.version)
                except Outdated:
                    await asyncio.sleep(random.uniform(0, 0.002))
                else:
                    return decode(encoded)

    async def increment(self, key: str, by: float = 1) -> Any:
        """Adds to a number, which starts at 0, and returns the total."""
        return decode((await self._write(key, "increment", encode_amount(key, by)))["total"])

    async def append(self, key: str, item: Any) -> None:
        await self._write(key, "append", encode([item], f"fact {key!r}"))

    async def constrain(self, text: str, *, met: bool = False) -> None:
        """Adds a rule that every context holds word for word, or changes whether it is met."""
        store = await self._store()
        stored = await store.stored(encode(check_text(text, "a constraint"), "constraint"))
        await store.write("write", constraint={"text": stored, "met": bool(met)})

    async def correct(self, key: str, value: Any, *, dry_run: bool = False) -> Correction:
        """Says that a fact was wrong: the steps that relied on it are redone, and then whatever that changes."""
        store, encoded = await self._store(), encode(value, f"fact {key!r}")
        correction, reply = await corrections.correct(store, check_name(key, "fact key"), encoded, dry_run)
        if reply:
            await self._see_through(reply)
        return correction

    async def add_steps(self, steps: Iterable[Step], *, before: Iterable[str] = ()) -> None:
        """Adds steps. The steps in `before`, which must not have started, wait for them too."""
        additions = Additions(await self._store())
        async with self._services.update_turn(additions.task, ""):
            await additions.add(steps, before)
            while True:
                with suppress(Outdated):
                    return await self._steer("add_steps", edit=await additions.edit())

    async def redo(self, step_id: str, feedback: str = "") -> None:
        """Runs a step again with the feedback in its contexts, then whatever that changes. Reopens an ended task."""
        await self._steer("redo", **await redo_request(await self._store(), step_id, feedback, None))

    async def skip(self, step_id: str) -> None:
        """Ends an unfinished or failed step without a result, and frees its dependants."""
        await self._steer("skip", step=check_name(step_id, "step id"))

    async def answer(self, step_id: str, value: Any, *, by: str | None = None, question: str | None = None) -> None:
        """Answers a step's open question. With `question`, raises `Conflict` unless that is the one which is open."""
        store = await self._store()
        await self._steer(
            "answer",
            step=check_name(step_id, "step id"),
            value=await store.stored(encode(value, "answer")),
            by=None if by is None else check_name(by, "by"),
            question=None if question is None else pack(encode(check_text(question, "question")), {}),
            choice=REDO_CHOICES.get(value.strip().lower() if isinstance(value, str) else str(value).lower()),
        )

    async def resolve(self, step_id: str, key: str, result: Any = None, *, happened: bool = True) -> None:
        """Records what became of a step's effect: its `result`, or that it did not happen and may be tried again."""
        encoded, step = encode(result, "result") if happened else None, {"step": check_name(step_id, "step id")}
        await record_effect(await self._store(), "resolve", check_name(key, "key"), encoded, step)

    async def pause(self) -> None:
        """No more steps start. Those that are running go on."""
        await self._control("pause")

    async def resume(self, *, spend_limit: int | None = None) -> None:
        """Goes on after a pause, with a new spend limit if one is given."""
        await self._control(
            "resume", spend_limit=None if spend_limit is None else check_tokens(spend_limit, "spend_limit")
        )

    async def wait(self, timeout: float | None = None) -> Outcome:
        """The outcome, or `TaskFailed`. After `timeout` it raises `TimeoutError` and the task goes on."""
        deadline = time.monotonic() + milliseconds(float("inf") if timeout is None else timeout, "timeout") / 1000
        store = await self._store()
        with self._services.endings.of(store.keys.handle) as ended:
            outcome = await snapshots.outcome(store)
            while not outcome:
                state = await store.state()
                if state.ended_at and (outcome := await snapshots.outcome(store)):
                    break
                if time.monotonic() >= deadline:
                    reasons = "".join(f"; {reason}" for reason in await snapshots.reasons(store))
                    raise TimeoutError(f"task {self.id!r} is still {state.status} after {timeout:g} s{reasons}")
                # Even if the signal is lost, look again before a short retention is over.
                recheck = min(RECHECK_SECONDS, max(state.retention / 1000, 1) / 3)
                await wait_for(ended, min(recheck, deadline - time.monotonic()))
        if outcome.status != "succeeded":
            raise TaskFailed(await snapshots.failure_message(store, outcome), outcome)
        return outcome

    async def snapshot(self) -> Snapshot:
        """Every step and fact, and why the task cannot move if it cannot."""
        return await snapshots.snapshot(await self._store())

    async def summary(self) -> TaskSummary:
        """The status and the counts of steps, at the same small cost for any task."""
        return await snapshots.summary(await self._store())

    async def contexts(self, step_id: str | None = None) -> list[SeenContext]:
        """Every context that a step was given, oldest first; without a step, those taken through a Task."""
        store = await self._store()
        if step_id is not None and not await store.steps([check_name(step_id, "step id")]):
            raise NotFound(f"task {self.id!r} has no step {step_id!r}")
        return await contexts_of(store, step_id)

    async def events(self, after: str | None = None, *, follow: bool = True) -> AsyncIterator[Event]:
        """The task's events from its start, or after that id, to its end; with `follow=False`, up to now."""
        async for event in task_events(await self._store(), after, follow):
            yield event

    async def finish(self) -> None:
        """Lets a task that is kept open end once its steps have."""
        await self._control("finish")

    async def cancel(self) -> bool:
        """Ends every unfinished step and keeps the rest. Returns False if all the work was already over."""
        return await self._control("cancel")

    async def delete(self) -> None:
        """Removes the working memory now, even of a running task. What was promoted stays."""
        await (await self._store()).run("delete")

    async def _steer(self, action: str, **args: Any) -> None:
        await self._see_through(await (await self._store()).write("steer", action=action, **args))

    async def _see_through(self, reply: dict[str, Any]) -> None:
        store = await self._store()
        await store.finish_jobs(reply)
        if (state := await store.state()).superseding:
            with suppress(Unavailable, Conflict):  # A coordinator then keeps trying.
                await supersede(store, state, await self._services.writable_store())

    async def _control(self, action: str, **args: Any) -> bool:
        store = await self._store()
        reply = await store.write("control", action=action, **args)
        await store.finish_jobs(reply)
        return bool(reply["applied"])

    async def _write(
        self, key: str, op: str, encoded: str, promote: bool | None = None, expect: int | None = None
    ) -> dict[str, Any]:
        store = await self._store()
        chunks: dict[str, str] = {}
        write = Write.of(check_name(key, "fact key"), op, encoded, chunks, promote)
        write.expect = expect
        await store.upload(chunks)
        return await store.write("write", write=write)

    async def _store(self) -> TaskStore:
        if self._found is None:
            namespace = self._services.namespace
            self._found = TaskStore(namespace, await namespace.find(self.id))
        return self._found

    async def _standpoint(self) -> Standpoint:
        return Standpoint()
