"""A task's own row, alone or with all of its steps and facts."""

from typing import NamedTuple

import msgspec

from workmem_dist.store.constraints import Constraints
from workmem_dist.store.facts import parse_facts
from workmem_dist.store.schema.keys import Field, Key
from workmem_dist.store.schema.rows import FactRow, StepRow, TaskRow
from workmem_dist.store.steps import in_plan_order
from workmem_dist.store.task_io import VALUES_A_CALL, TaskIO

parse_task = msgspec.json.Decoder(TaskRow).decode


class Header(NamedTuple):
    state: TaskRow
    goal: str  # in stored form


class Contents(NamedTuple):
    """`steps` are in the plan's order. `in_one_read` says that all of it is as of one moment."""

    state: TaskRow
    goal: str
    steps: dict[str, StepRow]
    facts: dict[str, FactRow]
    results: dict[str, str]
    constraints: dict[str, bool]
    in_one_read: bool


async def read_header(io: TaskIO) -> Header:
    ((row, goal),) = await io.read(("HMGET", Key.task, Field.state, Field.goal))
    return Header(parse_task(row), goal)


async def read_contents(
    io: TaskIO, constraints: Constraints, keys: tuple[Key, ...], if_ended: bool = False
) -> Contents:
    """The parts that `keys` leaves out are empty. With `if_ended`, all are unless the task has ended."""
    (row, goal), *firsts = await io.read(
        ("HMGET", Key.task, Field.state, Field.goal), *(("HSCAN", key, 0, "COUNT", VALUES_A_CALL) for key in keys)
    )
    state, found = parse_task(row), {}
    if state.ended_at or not if_ended:
        for key, first in zip(keys, firsts, strict=True):
            found[key] = await io.rest_of(key, first)
    return Contents(
        state,
        goal,
        in_plan_order(found.get(Key.steps, {})),
        parse_facts(found.get(Key.facts, {})),
        found.get(Key.results, {}),
        await constraints.of_rows(found.get(Key.constraints, {})),
        all(cursor == "0" for cursor, _ in firsts),
    )
