"""Withdraws the long-term records of a task that was reopened."""

from workmem_dist.longterm.protocol import LongTermStore, Origin
from workmem_dist.model.stored import TaskRow
from workmem_dist.store.task_store import TaskStore


async def supersede(task: TaskStore, state: TaskRow, store: LongTermStore) -> None:
    await store.supersede(state.scopes[0], Origin(task.keys.handle, state.epoch))
    await task.finish_jobs(await task.write("promoted", epoch=state.epoch, superseded=True))
