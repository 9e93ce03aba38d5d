"""Withdraws the long-term records and the conclusions of a task that was reopened."""

from workmem_dist.longterm.protocol import LongTermStore, Origin
from workmem_dist.store.schema.rows import TaskRow
from workmem_dist.store.sessions import SessionStore
from workmem_dist.store.tasks import TaskStore


async def supersede(task: TaskStore, state: TaskRow, store: LongTermStore) -> None:
    if state.session:
        await SessionStore(task.namespace, state.session, scope=state.scopes[0]).withdraw(task.keys.handle, state.epoch)
    await store.supersede(state.scopes[0], Origin(task.keys.handle, state.epoch))
    await task.superseded(state.epoch)
