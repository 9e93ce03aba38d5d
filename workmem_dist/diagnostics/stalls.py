"""Notices when a task in a private memory could only hang."""

import asyncio
from collections.abc import Collection

from workmem_dist.diagnostics.snapshots import snapshot
from workmem_dist.errors import WorkmemError
from workmem_dist.model.plan import listed
from workmem_dist.store.tasks import TaskStore

LOOK_SECONDS = 0.4


async def raise_when_stalled(task: TaskStore, roles: Collection[str]) -> None:
    """A stall must be seen twice running, so that a watcher in this process has time to answer or resume."""
    before = None
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        state = await task.state()
        servable = state.counts.get("ready", 0) - sum(n for role, n in state.ready.items() if role not in roles)
        busy = (
            state.jobs
            or state.exclusive
            or state.superseding
            or "running" in state.counts
            or (
                state.status != "paused"
                and (state.waits.keys() & {"permit", "shared"} or await task.steps.have_timers())
            )
            or (servable and state.status != "paused")
        )
        stalled = None if busy or state.status not in ("running", "paused") else state.clock
        if stalled is not None and stalled == before:
            reasons = [reason for reason in (await snapshot(task)).reasons if "no live worker" not in reason]
            if unserved := sorted(state.ready.keys() - set(roles)):
                reasons.append(f"this crew has no agent for role {listed(unserved)}")
            raise WorkmemError(
                f"task {task.id!r} cannot go on, and no other process can reach memory://: {'; '.join(reasons)}"
            )
        before = stalled
