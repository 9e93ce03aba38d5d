"""Claims one step at a time, for agents that run their own loop."""

import asyncio
import itertools
import time
import weakref
from collections.abc import Sequence

import anyio

from workmem_dist.client.claim import Claim
from workmem_dist.model.stored import Presence
from workmem_dist.runtime import tracing
from workmem_dist.runtime.concurrency import CLEANUP_SECONDS, in_background, wait_for
from workmem_dist.runtime.heartbeats import new_holder_id
from workmem_dist.runtime.services import Services
from workmem_dist.store.advance import REFUSALS, Advancer, Claimant, Grant, Report
from workmem_dist.store.signals import listen

RECHECK_SECONDS = 2
PRESENCE_LEASE = 10_000


class OwnLoop:
    """Each claim is a holder of its own, so that one which is dropped unfinished lets its lease run out."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._id = new_holder_id()
        self._roles: set[str] = set()
        self._rotation, self._serials = itertools.count(), itertools.count(1)
        self._holding: set[str] = set()
        self._open: weakref.WeakSet[Claim] = weakref.WeakSet()

    async def claim(self, roles: Sequence[str], wait: float, lease: int) -> Claim | None:
        keeper, claimant = self._services.keeper, Claimant(f"{self._id}/{next(self._serials)}", roles, lease)
        if not self._roles.issuperset(roles):
            self._roles.update(roles)
            served = tuple(sorted(self._roles))
            keeper.keep(self._id, PRESENCE_LEASE, lambda: Presence(served, running=len(self._holding)))
        keeper.keep(claimant.holder, lease)
        claim = None
        try:
            if grant := await self._wait_for_grant(claimant, wait):
                claim = await self._claim_of(grant, claimant)
            return claim
        finally:
            if claim is None:
                self._let_go(claimant.holder)

    async def close(self) -> None:
        """Hands back what is still claimed. If Redis does not answer, the leases run out instead."""
        with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
            await asyncio.gather(*(claim.release() for claim in list(self._open)), return_exceptions=True)

    def _let_go(self, holder: str) -> None:
        self._holding.discard(holder)
        self._services.keeper.drop(holder)

    async def _wait_for_grant(self, claimant: Claimant, wait: float) -> Grant | None:
        namespace, deadline = self._services.namespace, time.monotonic() + wait
        partitions = namespace.keys.partitions
        first = next(self._rotation) % len(partitions)
        advancers = [Advancer(namespace, partition, claimant) for partition in partitions[first:] + partitions[:first]]
        if (grant := await _ask_each(advancers, waits=False)) or not wait:
            return grant
        stirred = asyncio.Event()
        async with in_background(listen(namespace, f"to:{claimant.holder}", lambda _: stirred.set())):
            while True:
                due = [advancer.due_in for advancer in advancers if advancer.due_in is not None]
                await wait_for(stirred, min(RECHECK_SECONDS, deadline - time.monotonic(), *due))
                waits = time.monotonic() < deadline
                if (grant := await _ask_each(advancers, waits=waits)) or not waits:
                    return grant

    async def _claim_of(self, grant: Grant, claimant: Claimant) -> Claim:
        services, span = self._services, None

        async def send(report: Report) -> str:
            (outcome,), _ = await Advancer(services.namespace, grant.task.partition, claimant).advance(
                [report], 0, waits=False
            )
            if not outcome.startswith(REFUSALS):
                self._let_go(claimant.holder)
                tracing.end_attempt(span, report.kind if outcome == "ok" else outcome.split()[0], report.error)
            return outcome

        claim = Claim(services, grant, send)
        self._holding.add(claimant.holder)
        weakref.finalize(claim, self._let_go, claimant.holder)
        self._open.add(claim)
        await claim._load()
        span = tracing.start_attempt(grant, claim._spec.role, services.namespace.name)
        return claim


async def _ask_each(advancers: Sequence[Advancer], *, waits: bool) -> Grant | None:
    for advancer in advancers:
        while True:
            _, grants = await advancer.advance([], 1, waits=waits)
            if grants:
                return grants[0]
            if not advancer.next_up:
                break
    return None
