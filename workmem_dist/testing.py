"""Runs one agent by itself, with no server, for your tests."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workmem_dist.client.connecting import connect
from workmem_dist.client.memory import services_of
from workmem_dist.crew import run_to_end
from workmem_dist.model.plan import Step
from workmem_dist.store.tasks import TaskStore
from workmem_dist.store.transport.address import forget_in_process
from workmem_dist.worker.handlers import as_handler

__all__ = ["AgentRun", "Note", "run_agent"]


@dataclass(frozen=True)
class Note:
    text: str
    kind: str
    name: str | None
    args: Any


@dataclass(frozen=True)
class AgentRun:
    """What the agent returned, every fact afterwards, its notes, and the steps that it added."""

    result: Any
    facts: dict[str, Any]
    notes: list[Note]
    steps: list[Step]


def run_agent(
    fn: Callable[..., Any],
    *,
    input: Any = None,
    inputs: Mapping[str, Any] | None = None,
    facts: Mapping[str, Any] | None = None,
    deps: Any = None,
) -> AgentRun:
    """Runs `fn` once on a step whose dependencies gave `inputs`. Whatever it raises comes through."""
    name, results = secrets.token_hex(8), dict(inputs or {})

    async def run() -> AgentRun:
        async with connect(f"memory://{name}", long_term="redis") as memory:
            step = Step("step" if "step" not in results else name, after=list(results), input=input)
            plan = [*(Step(parent, role="given") for parent in results), step]
            task = await memory.create_task("Test one agent", plan, facts=facts)
            while given := await memory.claim("given"):
                await given.complete(results[given.step.id])
            claim = await memory.claim(step.role)
            assert claim
            claim.deps = deps
            await claim.complete(await as_handler(fn)(claim))
            store = await TaskStore.find(services_of(memory).namespace, task.id)
            state, snapshot, load = await store.settled_state(), await task.snapshot(), store.values.load
            notes = [
                Note(await load(note.text), note.kind, note.name, await load(note.args or "null"))
                for note in (await store.notes.get(range(1, state.notes + 1))).values()
            ]
            specs = await store.steps.specs(await store.steps.added_by(step.id))
            added = [
                specs[name].as_step(name, await load(specs[name].input)) for name in snapshot.steps if name in specs
            ]
            return AgentRun(await task.result(step.id), snapshot.facts, notes, added)

    try:
        return run_to_end(run)
    finally:
        forget_in_process(name)
