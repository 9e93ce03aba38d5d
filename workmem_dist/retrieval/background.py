"""What a task's contexts draw from beyond the task: its session's turns, and records that bear on its goal."""

import logging

import anyio

from workmem_dist.context.material import Line
from workmem_dist.errors import Unavailable
from workmem_dist.model.values import as_text, encode
from workmem_dist.runtime.services import Services
from workmem_dist.store.schema.rows import TaskRow
from workmem_dist.store.sessions import MAX_TURNS, SessionStore

MOST_RECORDS = 3
MOST_TURNS = 20
RECALL_SECONDS = 5
log = logging.getLogger("workmem_dist")


class Background:
    """Records are recalled once for each of these, so a claim's contexts keep their prefix and cost one search."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._recalled: list[Line] | None = None

    async def turns(self, state: TaskRow, *, every: bool = False) -> list[Line]:
        if state.session is None:
            return []
        latest = await SessionStore(self._services.namespace, state.session).latest(
            MAX_TURNS if every else MOST_TURNS, state.scopes
        )
        return [Line(turn.role, f"turn:{number}", turn.text) for number, turn in latest.items()]

    async def recalled(self, state: TaskRow, goal: str) -> list[Line]:
        if self._recalled is None:
            try:
                with anyio.fail_after(RECALL_SECONDS):
                    records = await self._services.long_term.search(goal, state.scopes, MOST_RECORDS, strict=True)
            except (Unavailable, TimeoutError) as error:
                log.warning("a context goes without long-term records: %s", str(error) or "the store did not answer")
                self._recalled = [Line("unavailable", "recalled:0", "long-term memory could not be reached")]
            else:
                self._recalled = [
                    Line(f"{record.key} ({record.at:%Y-%m-%d})", f"recalled:{number}", as_text(encode(record.value)))
                    for number, record in enumerate(records, 1)
                ]
        return self._recalled
