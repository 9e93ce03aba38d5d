"""A task's constraints; lua/lib/constraints.lua says how they are stored."""

from collections.abc import Mapping

import msgspec

from workmem_dist.model.values import encode
from workmem_dist.store.schema.keys import Index, Key
from workmem_dist.store.schema.requests import Constraint
from workmem_dist.store.task_io import VALUES_A_CALL, TaskIO, links_under
from workmem_dist.store.values import Values


class Constraints:
    def __init__(self, io: TaskIO, values: Values) -> None:
        self._io = io
        self._values = values

    async def write(self, text: str, met: bool) -> None:
        stored = await self._values.store(encode(text, "constraint"))
        await self._io.write("constrain", constraint=Constraint(stored, met))

    async def read(self, before: int = 0) -> dict[str, bool]:
        (rows,) = await self._io.read(("HSCAN", Key.constraints, 0, "COUNT", VALUES_A_CALL))
        return await self.of_rows(await self._io.rest_of(Key.constraints, rows), before)

    async def of_rows(self, rows: Mapping[str, str], before: int = 0) -> dict[str, bool]:
        """Whether each is met, in their order. A redo sees those that steps wrote `before` its serial."""
        parts = {text: row.split(" ") for text, row in rows.items()}
        found = {}
        for text in sorted(parts, key=lambda text: msgspec.json.decode(parts[text][0], type=int)):
            _, state, *by_steps = parts[text]
            if state := await self._state_before(text, before) if before and by_steps else state:
                found[await self._values.load(text)] = state == "met"
        return found

    async def _state_before(self, text: str, serial: int) -> str:
        """Empty if it did not exist. What an operator wrote since is news to a redo, and holds."""
        prefix = f"{Index.constraint}\t{text}\t"
        last, earlier = await self._io.read(
            links_under(Index.constraint, text, limit=1, backwards=True),
            ("ZRANGE", Key.links, f"({prefix}{serial:012}", f"[{prefix}", "BYLEX", "REV", "LIMIT", 0, 1),
        )
        by_operator = last and not last[0].rsplit("\t", 3)[1]
        return "".join(link.rpartition("\t")[2] for link in (last if by_operator else earlier))
