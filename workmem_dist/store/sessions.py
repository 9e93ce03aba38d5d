"""One conversation in Redis: bounded in length, and gone when nothing is added to it for long."""

from collections.abc import Collection

import msgspec

from workmem_dist.model.records import Turn
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.schema.rows import DAY, moment

DEFAULT_TURNS, MAX_TURNS = 200, 1000
DEFAULT_IDLE = 7 * DAY
LONGEST_TURN = 100_000


class SessionStore:
    """`turns` and `idle`, if given, hold from the next turn that is added."""

    def __init__(self, namespace: Namespace, id: str, turns: int | None = None, idle: int | None = None) -> None:
        self.id = id
        self._server = namespace.server
        self._keys = namespace.keys.session(id)
        self._limits = {name: limit for name, limit in {"turns": turns, "idle": idle}.items() if limit is not None}

    async def add_once(self, id: str, role: str, text: str, scope: str | None = None) -> None:
        defaults = {"default_turns": DEFAULT_TURNS, "default_idle": DEFAULT_IDLE}
        turn = msgspec.json.encode([role, text, scope]).decode()
        await self._server.run("add_turn", self._keys, {"id": id, "turn": turn} | defaults | self._limits)

    async def latest(self, count: int = MAX_TURNS, scopes: Collection[str] | None = None) -> dict[int, Turn]:
        """By their number in the conversation. With `scopes`, without the conclusions of tasks in any other."""
        turns = {}
        for row in await self._server.call(self._keys[0], "LRANGE", self._keys[0], -count, -1):
            number, at, turn = row.split(" ", 2)
            role, text, scope = msgspec.json.decode(turn)
            if scope is None or scopes is None or scope in scopes:
                turns[int(number)] = Turn(role, text, moment(int(at)))
        return turns
