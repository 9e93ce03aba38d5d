"""Erases a scope from every layer of memory. Each part is safe to repeat."""

from workmem_dist.longterm.protocol import Origin
from workmem_dist.runtime.services import Services
from workmem_dist.store import erasure
from workmem_dist.store.schema.constants import LAST_EPOCH
from workmem_dist.store.sessions import SessionStore, erase_sessions


async def erase(services: Services, scope: str) -> dict[str, int]:
    """Tasks go first, as they write to the other layers."""
    namespace, store = services.namespace, await services.writable_store()

    async def fence(handle: str, session: str | None) -> None:
        await store.supersede(scope, Origin(handle, LAST_EPOCH))
        if session:
            await SessionStore(namespace, session, scope=scope).withdraw(handle, LAST_EPOCH)

    tasks = 0
    for partition in namespace.keys.partitions:
        tasks += await erasure.delete_tasks(namespace, partition, scope, fence)
    sessions = await erase_sessions(namespace, scope)
    services.kept.clear()
    for partition in namespace.keys.partitions:
        await erasure.remove_traces(namespace, partition, scope)
    return {"tasks": tasks, "sessions": sessions, "records": await store.forget(scope)}
