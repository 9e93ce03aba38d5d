"""The typed call of advance.lua: report finished attempts, get new ones."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from workmem_dist.model.stored import Write
from workmem_dist.store.keys import Partition, TaskKeys
from workmem_dist.store.namespace import Namespace, pairs

MAX_BATCH = 64
# Outcomes after which the attempt still holds its step.
REFUSALS = ("stale", "invalid")


class Report(Struct, omit_defaults=True):
    """How an attempt ended; lua/lib/settle.lua describes the kinds and their fields."""

    task: str
    step: str
    token: str
    kind: str
    result: str | None = None
    writes: list[Write] = []
    constraints: list[dict[str, Any]] = []
    error: str | None = None
    permanent: bool = False
    delay: int | None = None
    jitter: float | None = None
    reads: list[tuple[str, int, int]] = []
    edit: dict[str, Any] | None = None
    redos: list[dict[str, str]] = []
    question: str | None = None
    answer_field: str | None = None


class Claimant(NamedTuple):
    """Who claims. One that `isolates` can run a step alone; one confined to a task takes steps of no other."""

    holder: str
    roles: Sequence[str]
    lease: int
    isolates: bool = False
    confined_to: str | None = None


class Grant(NamedTuple):
    """One claimed step. `spec` and `inputs` are in stored form, and `inputs` has only the small ones.

    A step that has succeeded before has a `serial`: its place in the order of commits.
    """

    task: TaskKeys
    step: str
    token: str
    attempt: int
    alone: bool
    serial: int
    traceparent: str
    spec: str
    inputs: dict[str, str]


class Reply(Struct):
    outcomes: list[str] = []
    claims: list[tuple[str, str, int, bool, int, str]] = []
    next_up: list[str] = []
    due_in: int | None = None


_parse_reply = msgspec.json.Decoder(Reply).decode
_task_keys = lru_cache(maxsize=256)(TaskKeys)


class Advancer:
    """One claimant's calls to one partition. `next_up` names the tasks that its next claim should declare."""

    def __init__(self, namespace: Namespace, partition: Partition, claimant: Claimant) -> None:
        self._namespace = namespace
        self._partition = partition
        self._claimant = claimant
        self._came_back_for_keys = False
        self.next_up: list[str] = []
        self.due_in: float | None = None

    async def advance(self, reports: Sequence[Report], want: int, *, waits: bool) -> tuple[list[str], list[Grant]]:
        claimant = self._claimant
        hinted, self.next_up = self.next_up, []
        wanted = [claimant.confined_to] if claimant.confined_to else hinted[:MAX_BATCH]
        handles = dict.fromkeys([report.task for report in reports] + wanted)
        tasks = {handle: _task_keys(self._partition, handle) for handle in handles}
        args: dict[str, Any] = {
            "reports": reports,
            "want": want,
            "waits": waits,
            "holder": claimant.holder,
            "roles": claimant.roles,
            "lease": claimant.lease,
            "isolates": claimant.isolates,
            "confined": bool(claimant.confined_to),
            # Having come back once, take what there is: rivals may outrun every hint.
            "saves_room": not self._came_back_for_keys,
        }
        summary, *details = await self._namespace.run_once("advance", self._partition, list(tasks.values()), args)
        reply = _parse_reply(summary)
        self.next_up += reply.next_up
        self.due_in = None if reply.due_in is None else reply.due_in / 1000
        self._came_back_for_keys = len(reply.claims) < want and bool(reply.next_up)
        token = f"{args['lane']}:{args['sequence']}"
        return reply.outcomes, [
            Grant(tasks[handle], step, token, attempt, alone, serial, trace, detail[0], pairs(detail[1:]))
            for (handle, step, attempt, alone, serial, trace), detail in zip(reply.claims, details, strict=True)
            if detail
        ]
