"""Withdraws the long-term records of a task that was reopened."""

from workmem_dist.longterm.protocol import LongTermStore, Origin
from workmem_dist.store.schema.rows import TaskRow
from workmem_dist.store.tasks import TaskStore


async def supersede(task: TaskStore, state: TaskRow, store: LongTermStore) -> None:
    await store.supersede(state.scopes[0], Origin(task.keys.handle, state.epoch))
    await task.superseded(state.epoch)
