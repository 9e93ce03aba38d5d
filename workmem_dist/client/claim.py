"""An agent's handle on the memory, for one attempt at one step."""

import random
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any

from workmem_dist.client.material import Standpoint
from workmem_dist.client.services import Services
from workmem_dist.client.staging import StagedFact, updating
from workmem_dist.client.view import View
from workmem_dist.errors import Conflict, InvalidValue, PermanentError, Retry
from workmem_dist.model.bulky import pack
from workmem_dist.model.names import check_name, check_text, milliseconds
from workmem_dist.model.plan import Step
from workmem_dist.model.stored import SpecRow, encode_amount
from workmem_dist.model.values import clean_text, decode, encode
from workmem_dist.store.advance import Grant, Report
from workmem_dist.store.namespace import lost
from workmem_dist.store.task_store import TaskStore, parse_spec, step_of

LONGEST_ERROR = 1000

# Delivers a report, and gives its outcome.
Send = Callable[[Report], Awaitable[str]]


class Claim(View):
    """Changes to facts and constraints are staged: this claim sees them, and they land with its result."""

    _spec: SpecRow
    _input: str

    def __init__(self, services: Services, grant: Grant, send: Send, deps: Any = None) -> None:
        self.task_id = grant.task.id
        self.attempt = grant.attempt
        self.deps = deps
        self._services = services
        self._grant = grant
        self._send = send
        self._task = TaskStore(services.namespace, grant.task)
        self._facts: dict[str, StagedFact] = {}
        self._constraints: dict[str, bool] = {}
        self._ended_by: str | None = None

    def __repr__(self) -> str:
        return f"Claim(task {self.task_id!r}, step {self._grant.step!r}, attempt {self.attempt})"

    @cached_property
    def step(self) -> Step:
        return step_of(self._grant.step, self._spec, decode(self._input))

    async def inputs(self) -> dict[str, Any]:
        """The result of each dependency that has one, by its id."""
        after, stored = self._spec.after, self._grant.inputs
        if len(stored) < len(after):
            stored = await self._task.fields("results", after)
        return {parent: await self._task.value(result) for parent, result in stored.items()}

    async def errors(self) -> dict[str, str]:
        """Why each of the other dependencies has no result."""
        parents = await self._task.steps(self._spec.after)
        return {parent: step.error or step.status for parent, step in parents.items() if step.status != "succeeded"}

    async def get(self, key: str, default: Any = None, *, type: Any = None) -> Any:
        """A fact's value with this claim's changes, as `type` if given, or `default` if it is not set."""
        fact = await self._observe(key)
        return default if fact.value is None else decode(fact.value, type)

    async def set(self, key: str, value: Any, *, promote: bool = False) -> None:
        """If this claim read the fact and it changes before the commit, the step runs again."""
        self._staged(key).assign(encode(value, f"fact {key!r}"), bool(promote))

    async def unset(self, key: str) -> None:
        self._staged(key).assign(None, promote=False)

    async def update(self, key: str, fn: Callable[[Any], Any], *, default: Any = None) -> Any:
        """Sets a fact to `fn(value)` and returns that. `fn` must be pure: it is applied again after a conflict."""
        self._staged(key)
        change, fact = updating(key, fn, default), await self._observe(key)
        fact.update(change)
        return decode(str(fact.value))

    async def increment(self, key: str, by: float = 1) -> None:
        self._staged(key).add("increment", encode_amount(key, by))

    async def append(self, key: str, item: Any) -> None:
        self._staged(key).add("append", encode([item], f"fact {key!r}"))

    async def constrain(self, text: str, *, met: bool = False) -> None:
        """Adds a rule that every context holds word for word, or changes whether it is met."""
        self._check_open()
        self._constraints[check_text(text, "a constraint")] = bool(met)

    async def complete(self, result: Any = None) -> None:
        """Commits the result with the staged changes.

        Raises `LeaseLost` if the step was taken back, and `Conflict` if it went back to run again.
        """
        if self._ended_by == "complete":
            return
        self._check_open()
        chunks: dict[str, str] = {}
        report = self._report("complete")
        report.result = pack(encode(result, "result"), chunks)
        for text, met in self._constraints.items():
            report.constraints.append({"text": pack(encode(text, "constraint"), chunks), "met": met})
        outcome = await self._commit(report, chunks)
        if outcome == "stale":
            outcome = await self._commit_in_turn(report)
        self._settle("complete", outcome)

    async def fail(self, error: BaseException | str) -> None:
        """Drops the staged changes and spends a retry. `PermanentError` and `Retry` count as in a handler."""
        if self._ended_by == "fail":
            return
        self._check_open()
        report = self._report("fail")
        report.error, report.jitter = _describe(error), random.uniform(0.5, 1)
        report.permanent = isinstance(error, PermanentError)
        if isinstance(error, Retry):
            try:
                overdue = isinstance(error.after, int | float) and error.after < 0
                report.delay = 0 if overdue else milliseconds(error.after, "after")
            except InvalidValue as fault:  # Raising here would leave the step running, with no report.
                report.error = _describe(f"{fault}, in {report.error}")
        self._settle("fail", await self._send(report))

    async def release(self) -> None:
        """Drops the staged changes and hands the step back, at no cost to its retries."""
        if self._ended_by is None:
            self._settle("release", await self._send(self._report("release")))

    async def _load(self) -> None:
        """Fetches what was too bulky to come with the claim."""
        self._spec = parse_spec(await self._task.unpack(self._grant.spec))
        self._input = await self._task.unpack(self._spec.input)

    async def _commit(self, report: Report, chunks: dict[str, str]) -> str:
        report.writes = [write for fact in self._facts.values() if (write := fact.write(chunks))]
        if chunks:
            await self._task.upload(chunks)
        return await self._send(report)

    async def _commit_in_turn(self, report: Report) -> str:
        updated = [fact for _, fact in sorted(self._facts.items()) if fact.updated and not fact.assigned]
        async with AsyncExitStack() as turns:
            for fact in updated:
                await turns.enter_async_context(self._services.update_turn(self._task, fact.key))
            while True:
                for fact in updated:
                    await self._refresh(fact)
                if (outcome := await self._commit(report, {})) != "stale":
                    return outcome

    def _settle(self, how: str, outcome: str) -> None:
        verdict, _, detail = outcome.partition(" ")
        if verdict == "invalid":
            raise InvalidValue(detail)
        self._ended_by = how if verdict == "ok" else verdict
        if verdict == "conflict":
            raise Conflict(
                f"fact {detail!r} changed after step {self._grant.step!r} read it, so the step will run again"
            )
        if verdict == "lost" and how != "release":
            raise lost(self.task_id, self._grant.step)

    def _report(self, kind: str) -> Report:
        return Report(self._grant.task.handle, self._grant.step, self._grant.token, kind)

    def _check_open(self) -> None:
        if self._ended_by:
            raise lost(self.task_id, self._grant.step)

    def _staged(self, key: str) -> StagedFact:
        self._check_open()
        return self._fact(key)

    def _fact(self, key: str) -> StagedFact:
        key = check_name(key, "fact key")
        return self._facts.setdefault(key, StagedFact(key))

    async def _observe(self, key: str) -> StagedFact:
        fact = self._fact(key)
        await self._refresh(fact)
        if fact.seen_version is None:
            fact.seen_version = fact.base_version
        return fact

    async def _refresh(self, fact: StagedFact) -> None:
        if fact.assigned:
            return
        row = await self._task.fact(fact.key)
        if row.version != fact.base_version:
            fact.rebase(row.version, None if row.kind == "unset" else await self._task.fact_json(fact.key, row))

    def _credentials(self) -> dict[str, str]:
        return {"step": self._grant.step, "token": self._grant.token}

    async def _store(self) -> TaskStore:
        return self._task

    async def _standpoint(self) -> Standpoint:
        changed = [fact for fact in self._facts.values() if fact.assigned or fact.changes]
        for fact in changed:
            await self._refresh(fact)
        return Standpoint(
            self._grant.step, self._spec, {fact.key: fact.value for fact in changed}, self._constraints, self.attempt
        )


def _describe(error: BaseException | str) -> str:
    try:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its __str__ is the user's code.
        text = type(error).__name__
    text = clean_text(text) or "failed"
    return text if len(text) <= LONGEST_ERROR else f"{text[: LONGEST_ERROR - 3]}..."
