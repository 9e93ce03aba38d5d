"""Turns a plan into rows, and stores a new task: in one call if it is small, else staged unseen and then published."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from workmem_dist.errors import Conflict, InvalidValue
from workmem_dist.model.bulky import pack
from workmem_dist.model.names import MAX_SECONDS, milliseconds
from workmem_dist.model.plan import MAX_PRIORITY, Step, chain_lengths
from workmem_dist.model.stored import SpecRow, StepRow, Write
from workmem_dist.model.values import clean_text, encode
from workmem_dist.store.keys import TaskKeys, new_handle
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.task_store import TaskStore, pages

INLINE_PARENTS = 8
ROWS_A_JOB = 1000
ROOTS_A_JOB = 100
CHARACTERS_A_CALL = 200_000

Job = dict[str, Any]


def plan_jobs(steps: Sequence[Step], chunks: dict[str, str]) -> list[Job]:
    """The jobs that store these steps and admit those that wait for nothing."""
    parents = {step.id: tuple(dict.fromkeys(step.after)) for step in steps}
    chains = chain_lengths(parents)
    states: list[tuple[str, str]] = []
    specs: list[tuple[str, str]] = []
    roots, faults = [], []
    for place, step in enumerate(steps):
        # Ranks sort as text: by priority, then the longest chain behind the step, then the plan's order.
        rank = f"{MAX_PRIORITY - step.priority:08x}{0xFFFFF - chains[step.id]:05x}{place:05x}"
        try:
            specs.append((step.id, _spec(step, parents[step.id], chunks)))
        except InvalidValue as error:
            faults.append(str(error))
        states.append((step.id, _state(step, parents[step.id], rank)))
        if not step.after:
            roots.append((rank, step.id))
    if faults:
        raise InvalidValue("; ".join(faults))
    edges = [("0", f"waits\t{parent}\t{child}") for child, after in parents.items() for parent in after]
    return [
        *row_jobs("HSET", "steps", states),
        *row_jobs("HSET", "specs", specs),
        *row_jobs("ZADD", "links", edges),
        *({"kind": "admit", "steps": [step for _, step in page]} for page in pages(sorted(roots), ROOTS_A_JOB)),
    ]


def row_jobs(command: str, key: str, rows: Sequence[tuple[str, str]]) -> Iterator[Job]:
    flat: list[str] = []
    size = 0
    for number, row in enumerate(rows, 1):
        flat += row
        size += len(row[0]) + len(row[1])
        if len(flat) == 2 * ROWS_A_JOB or size > CHARACTERS_A_CALL or number == len(rows):
            yield {"kind": "rows", "command": command, "key": key, "rows": flat}
            flat, size = [], 0


async def create_task(
    namespace: Namespace,
    task_id: str,
    goal: str,
    steps: Sequence[Step],
    constraints: Sequence[str],
    facts: Mapping[str, Any],
    settings: dict[str, Any],
) -> TaskStore:
    chunks: dict[str, str] = {}
    stored_goal = pack(encode(goal, "goal"), chunks)
    parts = [
        *(("constraints", {"text": pack(encode(text, "constraint"), chunks)}) for text in constraints),
        *(("facts", Write.of(key, "set", encode(value, f"fact {key!r}"), chunks)) for key, value in facts.items()),
        *(("jobs", job) for job in plan_jobs(steps, chunks)),
    ]
    calls = _in_calls(parts)
    if chunks:  # They go up between the call that starts the task and the one that publishes it.
        calls.append({})
    calls[0] = calls[0] | {
        "goal": stored_goal,
        "settings": settings | {"counts": {"blocked": len(steps)} if steps else {}},
    }
    calls[-1] = calls[-1] | {"publish": True}

    partition = namespace.keys.partition_of(task_id)
    task = TaskStore(namespace, TaskKeys(partition, new_handle(task_id)))
    for number, call in enumerate(calls):
        reply = await task.write("create", **call)
        if "existing" in reply:
            task = TaskStore(namespace, TaskKeys(partition, reply["existing"]))
            if await task.read(("HGET", "task", "goal")) != [stored_goal]:
                raise Conflict(f"task {task_id!r} already exists with another goal")
            break
        if not number:
            await task.upload(chunks)
    await task.finish_jobs(reply)
    return task


def _in_calls(parts: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = [{}]
    load = 0
    for argument, part in parts:
        raw = msgspec.json.encode(part)
        weight = len(raw) + 500  # Even a small part costs a few commands.
        if load and load + weight > CHARACTERS_A_CALL:
            calls.append({})
            load = 0
        calls[-1].setdefault(argument, []).append(msgspec.Raw(raw))
        load += weight
    return calls


def _spec(step: Step, after: tuple[str, ...], chunks: dict[str, str]) -> str:
    spec = SpecRow(
        clean_text(step.instruction),
        str.__str__(step.role),
        tuple(map(str.__str__, after)),
        "null" if step.input is None else pack(encode(step.input, f"the input of step {step.id!r}"), chunks),
        step.retries,
        step.timeout,
        step.priority,
        step.when,
        step.allow_failure,
        step.promote,
    )
    return pack(msgspec.json.encode(spec).decode(), chunks)


def _state(step: Step, after: tuple[str, ...], rank: str) -> str:
    state = StepRow(
        "blocked",
        str.__str__(step.role),
        rank,
        parents=len(after),
        inputs="\t".join(after) if len(after) <= INLINE_PARENTS else "",
        waiting=len(after),
        retries=step.retries,
        timeout=milliseconds(step.timeout or MAX_SECONDS, "timeout"),
        when=step.when,
        allow_failure=step.allow_failure,
        promote=step.promote,
    )
    return msgspec.json.encode(state).decode()
