"""Keeps every context. Each is compressed against an earlier one of its task, which it mostly repeats."""

import base64
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from workmem_dist.model.records import SeenContext
from workmem_dist.store.task_store import TaskStore

LONGEST_CHAIN = 32
TASKS_REMEMBERED = 256
WINDOW = 32_768  # All that zlib can look back at.


class _Base(NamedTuple):
    number: int = 0
    window: bytes = b""
    chain: int = 0


class ContextLog:
    def __init__(self) -> None:
        self._bases: OrderedDict[str, _Base] = OrderedDict()

    async def add(self, task: TaskStore, seen: SeenContext, credentials: Mapping[str, str]) -> None:
        base = self._bases.get(task.keys.handle, _Base())
        if base.chain >= LONGEST_CHAIN:
            base = _Base()
        payload, packer = msgspec.json.encode(seen), zlib.compressobj(zdict=base.window)
        packed = base64.b64encode(packer.compress(payload) + packer.flush()).decode()
        reply = await task.write("context", record=f"{base.number} {packed}", tokens=seen.tokens, **credentials)
        self._bases[task.keys.handle] = _Base(reply["number"], payload[-WINDOW:], base.chain + 1)
        self._bases.move_to_end(task.keys.handle)
        if len(self._bases) > TASKS_REMEMBERED:
            self._bases.popitem(last=False)


async def contexts_of(task: TaskStore, step_id: str | None) -> list[SeenContext]:
    return await read_contexts(task, await task.links("context", step_id or ""))


async def read_contexts(task: TaskStore, numbers: Iterable[str]) -> list[SeenContext]:
    payloads = {"0": b""}

    async def payload_of(number: str) -> bytes:
        if number not in payloads:
            base, packed = (await task.fields("contexts", [number]))[number].split()
            unpacker = zlib.decompressobj(zdict=(await payload_of(base))[-WINDOW:])
            payloads[number] = unpacker.decompress(base64.b64decode(packed))
        return payloads[number]

    return [msgspec.json.decode(await payload_of(str(int(number))), type=SeenContext) for number in numbers]
