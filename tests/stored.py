"""A task's keys as Redis holds them, for tests that damage or measure them."""

from workmem_dist.client.memory import services_of


class Stored:
    def __init__(self, memory, keys):
        self._server, self._keys = services_of(memory).namespace.server, keys

    @classmethod
    async def of(cls, memory, task):
        return cls(memory, await services_of(memory).namespace.find(task.id))

    async def call(self, command, name, *args):
        key = self._keys.key(name)
        return await self._server.call(key, command, key, *args)
