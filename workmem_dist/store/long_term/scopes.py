"""The scopes of one namespace, and the list of those that have records."""

from workmem_dist.store.long_term.entry import digest
from workmem_dist.store.long_term.keys import FORMAT_1_KEYS, format_1_prefix, scope_list, scope_prefix
from workmem_dist.store.long_term.scope import Scope
from workmem_dist.store.namespace import Lane
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.server import Server


class Scopes:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._server = server
        self._prefix = keys.prefix
        self._list = scope_list(keys.prefix)
        self._lanes: list[Lane] = []

    def named(self, name: str) -> Scope:
        return self._by_digest(digest(name))

    async def listed(self) -> list[Scope]:
        return [self._by_digest(one) for one in sorted(await members(self._server, self._list))]

    async def enlist(self, name: str) -> None:
        await self._server.call(self._list, "SADD", self._list, digest(name), writes=True)

    async def relist(self, name: str) -> None:
        """Follows every change. The list is in another cluster slot, so a removal looks again for a racing add."""
        scope = self.named(name)
        if not await scope.has_records():
            await self._server.call(self._list, "SREM", self._list, digest(name))
            if await scope.was_migrated():  # Its guards spell out its name.
                old = [format_1_prefix(self._prefix, name) + key for key in FORMAT_1_KEYS]
                await self._server.call(old[0], "UNLINK", *old, writes=True)
            if not await scope.has_records():
                return
        await self.enlist(name)

    def _by_digest(self, scope_digest: str) -> Scope:
        return Scope(self._server, scope_prefix(self._prefix, scope_digest), self._lanes)


async def members(server: Server, key: str) -> set[str]:
    return {member async for page in server.scan(key, "SSCAN", "COUNT", 500) for member in page}
