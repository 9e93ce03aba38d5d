"""What a task's contexts draw from beyond the task: its session's turns, and long-term records."""

import logging
from itertools import takewhile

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
            turns = {n: Said(t.role, f"turn:{n}", t.text, f"{t.at:%Y-%m-%d}") for n, t in news.turns.items()}
            # Turns are indexed in order, so only those before the first change can stay.
            same = set(takewhile(lambda number: self.turns.get(number) == turns[number], turns))
            for number in list(self.turns):
                if number not in same if news.is_everything else number < news.first:
                    self.remove(self.turns.pop(number).ref)
            for number, said in turns.items():
                self.turns[number] = said
                await self.put(said.ref, said.text, thread="", at=news.turns[number].at)
            self._mark = news.mark


class Background:
    """A query's records stay the same for each of these, so that contexts keep their prefix, until one is gone."""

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
        if (lines := self._recalled.pop((query, limit), None)) != []:
            current = await self._recall(state, query, limit)
            lines = lines if lines and (current == [UNAVAILABLE] or set(lines) <= set(current)) else current
        self._recalled = dict([*self._recalled.items()][-QUERIES_KEPT:]) | {(query, limit): lines}
        return lines

    async def record(self, state: TaskRow, key: str) -> str | None:
        """Each value of the key, with its date if there are several."""
        # A key need not have a word to be found by, so the query that gave it is asked again.
        asked = [query for (query, _), lines in self._recalled.items() if f"recalled:{key}" in (x.ref for x in lines)]
        lines: dict[Line, None] = {}
        for query in dict.fromkeys([key, *asked]):
            records = await self._services.long_term.search(query, state.scopes, MOST_RECORDS, strict=query != key)
            lines |= {_line(record): None for record in records if record.key == key}
        if len(lines) > 1:
            return "\n".join(f"{line.label}: {line.text}" for line in lines)
        return next((line.text for line in lines), None)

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
