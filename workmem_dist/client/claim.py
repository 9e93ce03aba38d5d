"""An agent's handle on the memory, for one attempt at one step."""

import asyncio
import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from typing import Any, NoReturn

from workmem_dist.client.effects import Overtaken, perform_once
from workmem_dist.client.hindsight import Hindsight
from workmem_dist.client.spending import Spent, check_tokens
from workmem_dist.client.view import View, redo_request
from workmem_dist.errors import Conflict, EffectUnknown, InvalidValue, LeaseLost, NotFound, PermanentError, Retry
from workmem_dist.model.bulky import pack
from workmem_dist.model.names import check_name, check_text, milliseconds
from workmem_dist.model.plan import Step
from workmem_dist.model.stored import FactRow, SpecRow, encode_amount
from workmem_dist.model.values import clean_text, decode, encode
from workmem_dist.retrieval.background import Background
from workmem_dist.retrieval.inputs import Standpoint
from workmem_dist.runtime.services import Services
from workmem_dist.store.advance import Grant, Report
from workmem_dist.store.namespace import lost
from workmem_dist.store.task_store import TaskStore, parse_spec, step_of
from workmem_dist.transaction.facts import StagedFacts
from workmem_dist.transaction.plan_edits import Additions
from workmem_dist.transaction.staged_fact import StagedFact, updating

LONGEST_ERROR = 1000

# Delivers a report, and gives its outcome.
Send = Callable[[Report], Awaitable[str]]


class Claim(View):
    """Changes to facts, constraints and the plan are staged: they land with this claim's result, or not at all."""

    _spec: SpecRow
    _input: str
    # What ends the handler once its step is parked.
    _parked: type[BaseException] = LeaseLost
    _gave_up = False
    _error: str | None = None

    def __init__(self, services: Services, grant: Grant, send: Send, deps: Any = None) -> None:
        self.task_id = grant.task.id
        self.attempt = grant.attempt
        self.deps = deps
        self._services = services
        self._grant = grant
        self._send = send
        self._task = task = TaskStore(services.namespace, grant.task)
        self._facts = StagedFacts(task, Hindsight(task, grant.step, grant.serial) if grant.serial else None)
        self._constraints: dict[str, bool] = {}
        self._additions: Additions | None = None
        self._redos: list[dict[str, str]] = []
        self._ended_by: str | None = None

    def __repr__(self) -> str:
        return f"Claim(task {self.task_id!r}, step {self._grant.step!r}, attempt {self.attempt})"

    @cached_property
    def step(self) -> Step:
        return step_of(self._grant.step, self._spec, decode(self._input))

    async def inputs(self) -> dict[str, Any]:
        """The result of each dependency that has one, by its id."""
        after, stored = self._spec.parents, self._grant.inputs
        if len(stored) < len(after):
            stored = await self._task.fields("results", after)
        return {parent: await self._task.value(result) for parent, result in stored.items()}

    async def errors(self) -> dict[str, str]:
        """Why each of the other dependencies has no result."""
        parents = await self._task.steps(self._spec.parents)
        return {
            parent: step.error
            for parent, step in parents.items()
            if step.error and step.status != "succeeded" and step.skipped_for != "replaced"
        }

    async def get(self, key: str, default: Any = None, *, type: Any = None) -> Any:
        """A fact's value with this claim's changes, as `type` if given, or `default` if it is not set."""
        fact = await self._facts.observe(key, relies=True)
        return default if fact.value is None else decode(fact.value, type)

    async def set(self, key: str, value: Any, *, promote: bool = False) -> None:
        """If this claim read the fact and it changes before the commit, the step runs again."""
        self._assign(key, encode(value, f"fact {key!r}"), bool(promote))

    async def unset(self, key: str) -> None:
        self._assign(key, None, promote=False)

    async def update(self, key: str, fn: Callable[[Any], Any], *, default: Any = None) -> Any:
        """Sets a fact to `fn(value)` and returns that. `fn` must be pure: it is applied again after a conflict."""
        self._staged(key)
        change, fact = updating(key, fn, default), await self._facts.observe(key, relies=False)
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

    async def add_steps(self, steps: Iterable[Step], *, before: Iterable[str] = ()) -> None:
        """Adds steps with this claim's result. Those in `before`, which must not have started, wait for them too."""
        self._check_open()
        self._additions = self._additions or Additions(self._task, self._grant.step, bool(self._grant.serial))
        async with self._locks["plan"]:
            await self._additions.add(steps, before)

    async def redo(self, step_id: str, feedback: str = "") -> None:
        """Sends a step back with this claim's result. If this step depends on it, this step then runs again too."""
        self._check_open()
        if not await self._task.steps([check_name(step_id, "step id")]):
            raise NotFound(f"task {self.task_id!r} has no step {step_id!r}")
        self._redos.append(await redo_request(self._task, step_id, feedback, self._grant.step))

    async def ask(self, question: str) -> Any:
        """A person's answer. Until there is one, this parks the step; after `Task.answer` the handler runs again."""
        self._check_open()
        encoded, step_id = encode(check_text(question, "question"), "question"), self._grant.step
        self._asked[encoded] += 1
        digest, occurrence = hashlib.sha256(encoded.encode()).hexdigest()[:32], self._asked[encoded]
        field = f"answer\t{step_id}\t{(await self._task.steps([step_id]))[step_id].round}\t{digest}\t{occurrence}"
        if answers := await self._task.fields("ledger", [field]):
            return await self._task.value(answers[field])
        report = self._report("ask")
        report.question, report.answer_field = await self._task.stored(encoded), field
        await self._park(report, "waits for an answer")

    async def once(self, key: str, fn: Callable[[str], Any], *, idempotent: bool = False) -> Any:
        """Calls `fn(idempotency_key)` and keeps its result, which later attempts get without another call.

        If an earlier call did not end with a result, raises `EffectUnknown`, or calls again if `idempotent`.
        `fn` can raise `Retry` or `PermanentError` to say that nothing happened.
        """
        self._check_open()
        async with self._locks[f"effect {check_name(key, 'key')}"]:
            with suppress(Overtaken):
                return await perform_once(self._task, self._credentials(), key, fn, bool(idempotent), self._facts.reads)
        await self._park(self._report("release"), "will run again, as a value that it read was corrected")

    @asynccontextmanager
    async def spend(self, tokens: int) -> AsyncIterator[Spent]:
        """Reserves tokens against the task's limit. If they do not fit, the task pauses and the step is handed back."""
        self._check_open()
        spent = Spent(tokens)
        if not (await self._task.write("spend", tokens=tokens, **self._credentials()))["granted"]:
            await self._park(self._report("release"), "was handed back, as its task has reached its spend limit")
        try:
            yield spent
        finally:
            if spent.actual not in (None, tokens):
                actual = check_tokens(spent.actual, "actual")
                # An attempt that gave its step up, unlike one that lost it, may still settle.
                who = {"step": self._grant.step} if self._gave_up else self._credentials()
                with suppress(LeaseLost):
                    await self._task.write("spend", tokens=actual, reserved=tokens, **who)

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
        report.redos = self._redos
        outcome = await self._commit(report, chunks)
        if outcome.startswith("stale"):
            outcome = await self._commit_in_turn(report)
        self._settle("complete", outcome)

    async def fail(self, error: BaseException | str) -> None:
        """Drops the staged changes and spends a retry. `PermanentError` and `Retry` count as in a handler."""
        if self._ended_by == "fail":
            return
        self._check_open()
        report = self._report("fail")
        report.error, report.jitter = _describe(error), random.uniform(0.5, 1)
        report.permanent = isinstance(error, PermanentError | EffectUnknown)
        report.reads = self._facts.reads()
        if isinstance(error, Retry):
            try:
                overdue = isinstance(error.after, int | float) and error.after < 0
                report.delay = 0 if overdue else milliseconds(error.after, "after")
            except InvalidValue as fault:  # Raising here would leave the step running, with no report.
                report.error = _describe(f"{fault}, in {report.error}")
        self._error = report.error
        self._settle("fail", await self._send(report))

    async def release(self) -> None:
        """Drops the staged changes and hands the step back, at no cost to its retries."""
        if self._ended_by is None:
            self._settle("release", await self._send(self._report("release")))

    async def _load(self) -> None:
        """Fetches what was too bulky to come with the claim."""
        self._spec = parse_spec(await self._task.unpack(self._grant.spec))
        self._input = await self._task.unpack(self._spec.input)
        if self._facts.hindsight:
            await self._facts.hindsight.load()

    @cached_property
    def _background(self) -> Background:
        return Background(self._services)

    @cached_property
    def _locks(self) -> defaultdict[str, asyncio.Lock]:
        return defaultdict(asyncio.Lock)

    @cached_property
    def _asked(self) -> Counter[str]:
        return Counter()

    async def _park(self, report: Report, why: str) -> NoReturn:
        report.reads = self._facts.reads()
        self._gave_up = True
        with suppress(Conflict, LeaseLost):
            self._settle(report.kind, await self._send(report))
        raise self._parked(f"step {self._grant.step!r} of task {self.task_id!r} {why}")

    async def _commit(self, report: Report, chunks: dict[str, str]) -> str:
        report.writes, report.reads = await self._facts.writes(chunks), self._facts.reads()
        if self._additions and self._additions.specs:
            report.edit = await self._additions.edit()
        if chunks:
            await self._task.upload(chunks)
        return await self._send(report)

    async def _commit_in_turn(self, report: Report) -> str:
        updated = self._facts.updated
        async with AsyncExitStack() as turns:
            for key in [""] * bool(report.edit) + [fact.key for fact in updated]:
                await turns.enter_async_context(self._services.update_turn(self._task, key))
            while True:
                for fact in updated:
                    await self._facts.refresh(fact)
                if not (outcome := await self._commit(report, {})).startswith("stale"):
                    return outcome

    def _settle(self, how: str, outcome: str) -> None:
        verdict, _, detail = outcome.partition(" ")
        if verdict == "invalid":
            raise InvalidValue(detail)
        self._ended_by = how if verdict == "ok" else verdict
        if verdict == "conflict" and how != "fail":
            raise Conflict(f"{detail!r} changed after step {self._grant.step!r} read it, so the step will run again")
        if verdict == "lost" and how != "release":
            raise lost(self.task_id, self._grant.step)

    def _report(self, kind: str) -> Report:
        return Report(self._grant.task.handle, self._grant.step, self._grant.token, kind)

    def _check_open(self) -> None:
        if self._ended_by:
            raise lost(self.task_id, self._grant.step)

    def _staged(self, key: str) -> StagedFact:
        self._check_open()
        return self._facts[key]

    def _assign(self, key: str, encoded: str | None, promote: bool) -> None:
        fact = self._staged(key)
        if fact.updated:
            self._facts.rely_on_base(fact)
        fact.assign(encoded, promote)

    def _credentials(self) -> dict[str, str]:
        return {"step": self._grant.step, "token": self._grant.token}

    async def _store(self) -> TaskStore:
        return self._task

    async def _standpoint(self) -> Standpoint:
        rewind = self._facts.hindsight.view if self._facts.hindsight else None
        return Standpoint(
            self._grant.step, self._spec, await self._facts.changed(), self._constraints, self.attempt, rewind
        )

    async def _will_read(self, refs: Iterable[str]) -> None:
        named = [ref.partition(":")[::2] for ref in refs]
        await self._facts.rely_on_results(name for kind, name in named if kind == "result" and name != self._grant.step)
        for key in dict.fromkeys(name for kind, name in named if kind == "fact"):
            with suppress(InvalidValue):
                await self._facts.observe(key, relies=True, guards=False)

    def _saw(self, facts: Mapping[str, FactRow]) -> None:
        for key, row in facts.items():
            if not row.accumulates and not self._facts[key].assigned:
                self._facts.rely_on(key, row)


def _describe(error: BaseException | str) -> str:
    try:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its __str__ is the user's code.
        text = type(error).__name__
    text = clean_text(text) or "failed"
    return text if len(text) <= LONGEST_ERROR else f"{text[: LONGEST_ERROR - 3]}..."
