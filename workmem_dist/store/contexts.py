"""Keeps every context. Each is compressed against an earlier one of its task, which it mostly repeats.

A record is the number of that base, the compressed JSON, and a random mark by which a later record knows it.
"""

import base64
import secrets
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from workmem_dist.model.records import SeenContext
from workmem_dist.store.schema.keys import Index, Key
from workmem_dist.store.schema.requests import Credentials
from workmem_dist.store.task_io import Outdated, TaskIO
from workmem_dist.store.transport.server import Full

LONGEST_CHAIN = 32
TASKS_REMEMBERED = 256
WINDOW = 32_768  # All that zlib can look back at.


class Base(NamedTuple):
    number: int = 0
    mark: str = ""
    window: bytes = b""
    chain: int = 0


class Bases(OrderedDict[str, Base]):
    """The last context that this process recorded, by the task's handle."""


class Contexts:
    def __init__(self, io: TaskIO) -> None:
        self._io = io

    async def add(self, seen: SeenContext, by: Credentials | None, bases: Bases) -> None:
        """While Redis is full a context goes unrecorded, so that reading still works."""
        handle, payload = self._io.keys.handle, msgspec.json.encode(seen)
        base = bases.get(handle, Base())
        with suppress(Full):
            try:
                bases[handle] = await self._add(
                    payload, seen.tokens, by, base if base.chain < LONGEST_CHAIN else Base()
                )
            except Outdated:
                bases[handle] = await self._add(payload, seen.tokens, by, Base())
            bases.move_to_end(handle)
        if len(bases) > TASKS_REMEMBERED:
            bases.popitem(last=False)

    async def numbers_of(self, step_id: str | None) -> list[int]:
        return [int(number) for (number,) in await self._io.links(Index.context, step_id or "")]

    async def get(self, numbers: Iterable[int]) -> list[SeenContext]:
        payloads = {0: b""}

        async def payload_of(number: int) -> bytes:
            if number not in payloads:
                base, packed, *_ = str(await self._io.field(Key.contexts, str(number))).split()
                unpacker = zlib.decompressobj(zdict=(await payload_of(int(base)))[-WINDOW:])
                payloads[number] = unpacker.decompress(base64.b64decode(packed))
            return payloads[number]

        return [msgspec.json.decode(await payload_of(number), type=SeenContext) for number in numbers]

    async def _add(self, payload: bytes, tokens: int, by: Credentials | None, base: Base) -> Base:
        packer, mark = zlib.compressobj(zdict=base.window), secrets.token_hex(6)
        packed = base64.b64encode(packer.compress(payload) + packer.flush()).decode()
        reply = await self._io.write(
            "record_context",
            by=by,
            droppable=True,
            record=f"{base.number} {packed} {mark}",
            base=base.number or None,
            base_mark=base.mark,
            tokens=tokens,
        )
        return Base(reply.number, mark, payload[-WINDOW:], base.chain + 1)
