"""Session memory: one conversation, bounded in length, which expires when nothing is added to it."""

import secrets
from collections.abc import Collection

import msgspec

from workmem_dist.errors import InvalidValue
from workmem_dist.model.names import check_text
from workmem_dist.model.records import Turn
from workmem_dist.model.stored import moment
from workmem_dist.store.namespace import Namespace

ROLES = ("user", "assistant", "system", "tool")
DEFAULT_TURNS, MAX_TURNS = 200, 1000
DEFAULT_IDLE_SECONDS = 7 * 86_400
LONGEST_TURN = 100_000


class Session:
    def __init__(self, namespace: Namespace, id: str, limits: dict[str, int] | None = None) -> None:
        self.id = id
        self._server = namespace.server
        self._keys = namespace.keys.session(id)
        self._limits = limits or {}

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    async def add(self, role: str, text: str) -> None:
        """Adds a turn, and starts the session's idle time anew."""
        if role not in ROLES:
            raise InvalidValue(f"role must be one of {', '.join(ROLES)}, not {role!r:.60}")
        if len(text := check_text(text, "text")) > LONGEST_TURN:
            raise InvalidValue(f"the text is longer than the limit of {LONGEST_TURN:,} characters a turn")
        await self._add_once(secrets.token_hex(8), role, text)

    async def history(self) -> list[Turn]:
        """The turns that are kept, oldest first."""
        return list((await self._latest(MAX_TURNS)).values())

    async def _add_once(self, id: str, role: str, text: str, scope: str | None = None) -> None:
        defaults = {"default_turns": DEFAULT_TURNS, "default_idle": DEFAULT_IDLE_SECONDS * 1000}
        turn = msgspec.json.encode([role, text, scope]).decode()
        await self._server.run("session", self._keys, {"id": id, "turn": turn} | defaults | self._limits)

    async def _latest(self, count: int, scopes: Collection[str] | None = None) -> dict[int, Turn]:
        """By their number in the conversation. With `scopes`, without the conclusions of tasks in any other."""
        turns = {}
        for row in await self._server.call(self._keys[0], "LRANGE", self._keys[0], -count, -1):
            number, at, turn = row.split(" ", 2)
            role, text, scope = msgspec.json.decode(turn)
            if scope is None or scopes is None or scope in scopes:
                turns[int(number)] = Turn(role, text, moment(int(at)))
        return turns
