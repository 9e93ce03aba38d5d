"""Turns spawns into the jobs that go before and after their edit of the plan; see lua/lib/children.lua."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from workmem_dist.store.plan_rows import Job, jobs_for
from workmem_dist.store.schema.requests import Page


class SpawnChange(NamedTuple):
    """`children` are all of them, and `existing` those that an earlier run of this spawn made."""

    key: str
    digest: str
    first: bool
    replaced: int
    again: bool
    children: list[str]
    existing: list[str]
    dropped: list[str]


def add_spawns(page: Page, spawner: str, round: int, spawns: Sequence[SpawnChange]) -> None:
    before = [job for spawn in spawns for job in _detaching(spawn)]
    after = [job for spawn in spawns for job in _awaiting(spawn, {"step": spawner, "key": spawn.key, "round": round})]
    page.jobs = [*map(_encoded, before), *page.jobs, *map(_encoded, after)]


def _detaching(spawn: SpawnChange) -> Iterator[Job]:
    yield from jobs_for("detach_children", spawn.existing)
    yield from jobs_for("detach_children", spawn.dropped, dropped=True)


def _awaiting(spawn: SpawnChange, names: Job) -> Iterator[Job]:
    entry = {"left": len(spawn.children), "digest": spawn.digest, "replaced": spawn.replaced}
    has_new = len(spawn.existing) < len(spawn.children)
    yield {"kind": "open_spawn", "entry": entry | ({"first": True} if spawn.first else {}), "has_new": has_new, **names}
    yield from jobs_for("await_children", spawn.children, again=spawn.again, **names)


def _encoded(job: Job) -> str:
    return msgspec.json.encode(job).decode()
