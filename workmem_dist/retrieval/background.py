"""What a task's contexts draw from beyond the task: its session's turns, and long-term records."""

import logging
from collections.abc import Iterable

import anyio

from workmem_dist.context.material import Line, Said
from workmem_dist.context.shelves import Shelf
from workmem_dist.errors import Unavailable
from workmem_dist.model.records import Record
from workmem_dist.model.values import as_text, encode
from workmem_dist.runtime.services import Services
from workmem_dist.store.schema.rows import TaskRow
from workmem_dist.store.sessions import SessionMark, SessionStore

FEWEST_RECORDS, MOST_RECORDS, TOKENS_A_RECORD = 10, 200, 25
RECALL_SECONDS = 5
QUERIES_KEPT = 8
UNAVAILABLE = Line("unavailable", "recalled:", "long-term memory could not be reached")
log = logging.getLogger("workmem_dist")


class Conversation(Shelf):
    """The turns of a session that some scopes may see."""

    def __init__(self) -> None:
        super().__init__()
        self.turns: dict[int, Said] = {}
        self._mark: SessionMark | None = None

    async def catch_up(self, session: SessionStore, scopes: list[str]) -> None:
        async with self.lock:
            news = await session.since(self._mark, scopes)
            self._mark = None
            for number in [number for number in self.turns if news.is_everything or number < news.first]:
                self.remove(self.turns.pop(number).ref)
            for number, turn in news.turns.items():
                said = self.turns[number] = Said(turn.role, f"turn:{number}", turn.text, f"{turn.at:%Y-%m-%d}")
                await self.put(said.ref, turn.text, thread="", at=turn.at)
            self._mark = news.mark


class Background:
    """A query's records are recalled once for each of these, so a claim's contexts keep their prefix."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._recalled: dict[tuple[str, int], list[Line]] = {}

    async def conversation(self, state: TaskRow) -> Conversation:
        if state.session is None:
            return Conversation()
        key = (state.session, *state.scopes, Conversation)
        conversation = self._services.kept.get(key, Conversation)
        await conversation.catch_up(SessionStore(self._services.namespace, state.session), state.scopes)
        self._services.kept.get(key, lambda: conversation)
        return conversation

    async def turns(self, state: TaskRow) -> list[Said]:
        return list((await self.conversation(state)).turns.values())

    async def recalled(self, state: TaskRow, query: str, budget: int) -> list[Line]:
        """The best first, and about as many as the budget could hold."""
        limit = min(max(budget // TOKENS_A_RECORD, FEWEST_RECORDS), MOST_RECORDS)
        if [UNAVAILABLE] in self._recalled.values():
            return [UNAVAILABLE]
        if (lines := self._recalled.pop((query, limit), None)) is None:
            lines = await self._recall(state, query, limit)
        self._recalled = dict([*self._recalled.items()][-QUERIES_KEPT:]) | {(query, limit): lines}
        return lines

    async def record(self, state: TaskRow, key: str) -> str | None:
        def text_among(lines: Iterable[Line]) -> str | None:
            return next((line.text for line in lines if line.ref == f"recalled:{key}"), None)

        if (text := text_among(line for lines in self._recalled.values() for line in lines)) is not None:
            return text
        return text_among(map(_line, await self._services.long_term.search(key, state.scopes, MOST_RECORDS)))

    async def _recall(self, state: TaskRow, query: str, limit: int) -> list[Line]:
        try:
            with anyio.fail_after(RECALL_SECONDS):
                records = await self._services.long_term.search(query, state.scopes, limit, strict=True)
        except (Unavailable, TimeoutError) as error:
            log.warning("a context goes without long-term records: %s", str(error) or "the store did not answer")
            return [UNAVAILABLE]
        return list(map(_line, records))


def _line(record: Record) -> Line:
    return Line(f"{record.key} ({record.at:%Y-%m-%d})", f"recalled:{record.key}", as_text(encode(record.value)))
