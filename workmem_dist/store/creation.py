"""Stores a new task: in one call if it is small, else staged unseen and then published."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from workmem_dist.errors import Conflict
from workmem_dist.model.bulky import Chunks, pack
from workmem_dist.model.plan import Step
from workmem_dist.model.values import decode, encode
from workmem_dist.store import plan_rows
from workmem_dist.store.long_term.entry import digest
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.plan_rows import CHARACTERS_A_JOB, Job
from workmem_dist.store.schema.keys import Field, Key, TaskKeys, new_handle
from workmem_dist.store.schema.requests import Constraint, Write
from workmem_dist.store.schema.rows import TaskRow
from workmem_dist.store.sessions import SessionStore
from workmem_dist.store.task_io import TaskIO
from workmem_dist.store.tasks import TaskStore
from workmem_dist.store.values import Values


async def create_task(
    namespace: Namespace,
    task_id: str,
    goal: str,
    steps: Sequence[Step],
    constraints: Sequence[str],
    facts: Mapping[str, Any],
    settings: TaskRow,
    *,
    repeatable: bool,
) -> TaskStore:
    """A request is `repeatable` if its caller chose the id."""
    chunks: Chunks = {}
    stored_goal = pack(encode(goal, "goal"), chunks)
    parts = [
        *(("constraints", Constraint(pack(encode(text, "constraint"), chunks))) for text in constraints),
        *(("facts", Write.of(key, "set", encode(value, f"fact {key!r}"), chunks)) for key, value in facts.items()),
        *(("jobs", job) for job in _plan_jobs(steps, chunks)),
    ]
    calls = _in_calls(parts)
    if chunks:  # They go up between the call that starts the task and the one that publishes it.
        calls.append({})
    request = _request_digest(goal, steps, constraints, facts, settings) if repeatable else None
    settings.counts = {"blocked": len(steps)} if steps else {}
    calls[0] = calls[0] | {"goal": stored_goal, "settings": settings, "request": request}
    calls[-1] = calls[-1] | {"publish": True}

    if settings.session:
        await SessionStore(namespace, settings.session, scope=settings.scopes[0]).enrol()
    partition = namespace.keys.partition_of(task_id)
    io = TaskIO(namespace, TaskKeys(partition, new_handle(task_id)))
    for number, call in enumerate(calls):
        reply = await io.write("create", **call)
        if reply.existing:
            task = TaskStore(namespace, TaskKeys(partition, reply.existing))
            await _check_same(task, stored_goal, settings, request)
            return task
        if not number:
            await Values(io).upload(chunks)
    await io.finish_jobs(reply)
    return TaskStore(namespace, io.keys)


def _request_digest(
    goal: str, steps: Sequence[Step], constraints: Sequence[str], facts: Mapping[str, Any], settings: TaskRow
) -> str:
    """The order of a dict's keys does not count. Nor do defaults, so a release may add settings."""
    plan = [
        {
            field.name: str(float(value)) if field.name == "timeout" and value else value
            for field in dataclasses.fields(step)
            if (value := getattr(step, field.name)) != field.default
        }
        for step in steps
    ]
    options = msgspec.to_builtins(msgspec.structs.replace(settings, traceparent=None))
    parts = [goal, options, *constraints, *({"fact": key} for key in sorted(facts))]
    parts += (facts[key] for key in sorted(facts))
    parts += (part for step in plan for part in (list(step), *step.values()))
    return digest(json.dumps([len(constraints), len(facts), *(decode(encode(part)) for part in parts)], sort_keys=True))


async def _check_same(task: TaskStore, stored_goal: str, settings: TaskRow, request: str | None) -> None:
    """A task from format 1, or with a generated id, has no digest of its request: it is told by the rest."""
    state, goal = await task.header()
    first_request = await TaskIO(task.namespace, task.keys).field(Key.task, Field.request)
    for what, is_same in {
        "another goal": goal == stored_goal,
        "another scope": state.scopes == settings.scopes,
        "another session": state.session == settings.session,
        "other steps, facts, constraints or options": first_request in (None, request),
    }.items():
        if not is_same:
            raise Conflict(f"task {task.id!r} already exists with {what}")


def _in_calls(parts: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = [{}]
    load = 0
    for argument, part in parts:
        raw = msgspec.json.encode(part)
        weight = len(raw) + 1000  # Even a small part costs a few commands.
        if load and load + weight > CHARACTERS_A_JOB:
            calls.append({})
            load = 0
        calls[-1].setdefault(argument, []).append(msgspec.Raw(raw))
        load += weight
    return calls


def _plan_jobs(steps: Sequence[Step], chunks: Chunks) -> list[Job]:
    specs = plan_rows.specs_of(steps, chunks)
    states = plan_rows.states_of(specs, itertools.count())
    return [
        *plan_rows.state_jobs(states),
        *plan_rows.spec_jobs(specs, chunks),
        *plan_rows.edge_jobs({step_id: spec.after for step_id, spec in specs.items()}),
        *plan_rows.admit_jobs(states),
    ]
