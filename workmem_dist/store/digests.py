"""A task's digests, and the sweep for steps to put in one."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from workmem_dist.model.digests import Digest
from workmem_dist.store.schema.keys import Field, Index, Key
from workmem_dist.store.schema.requests import Seen, SweepPlace
from workmem_dist.store.task_io import TaskIO


class Top(NamedTuple):
    """The digests that no other covers, without their members. A write that names it lands only if it still holds."""

    digests: list[Digest]
    next_number: int
    stored: str


class Digests:
    def __init__(self, io: TaskIO) -> None:
        self._io = io

    async def top(self) -> Top:
        # Beside the index, the hash holds every digest ever made.
        index, fields = await self._io.read(("HGET", Key.digests, Field.digest_index), ("HLEN", Key.digests))
        return Top(parse_index(index), fields or 1, index or "")

    async def get(self, numbers: Iterable[int]) -> list[Digest]:
        rows = await self._io.fields(Key.digests, map(str, numbers))
        return [msgspec.json.decode(row, type=Digest) for row in rows.values()]

    async def stale(self) -> list[int]:
        """Those that cover a reopened step."""
        return [int(number) for (number,) in await self._io.links(Index.stale)]

    async def sweep(self, wanted: int, place: SweepPlace | None) -> tuple[list[Seen], SweepPlace | None]:
        """Finished steps that nothing needs, and where to go on unless the sweep is over."""
        reply = await self._io.write("sweep", wanted=wanted, place=place)
        return reply.steps, reply.place

    async def add(self, steps: Sequence[Seen], made: Sequence[Digest], was: Top, top: Sequence[Digest]) -> bool:
        """The first digest made covers the steps. False if they or the top changed, in which case nothing is stored."""
        return (await self._io.write("add_digest", **_arguments(steps, made, was, top))).applied

    async def replace(self, steps: Sequence[Seen], made: Sequence[Digest], was: Top, top: Sequence[Digest]) -> bool:
        """The same for a stale digest."""
        return (await self._io.write("replace_digest", **_arguments(steps, made, was, top))).applied


def parse_index(stored: str | None) -> list[Digest]:
    return msgspec.json.decode(stored or "[]", type=list[Digest])


def _arguments(steps: Sequence[Seen], made: Sequence[Digest], was: Top, top: Sequence[Digest]) -> dict[str, Any]:
    index = [msgspec.structs.replace(digest, members=[], profile=None) for digest in top if digest.steps]
    fields = [(Field.digest_index, index), *((str(digest.number), digest) for digest in made)]
    rows = [text for field, value in fields for text in (field, msgspec.json.encode(value).decode())]
    return {"steps": steps, "digest": made[0].number, "index": was.stored, "rows": rows}
