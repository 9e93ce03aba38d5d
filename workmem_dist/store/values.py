"""A task's values in their stored form: themselves, or chunks if they are bulky."""

from typing import Any

from workmem_dist.errors import Unavailable
from workmem_dist.model.bulky import Chunks, bulky_of, pack
from workmem_dist.model.values import decode
from workmem_dist.store.schema.requests import Credentials
from workmem_dist.store.task_io import TaskIO

CHARACTERS_A_CALL, CHUNKS_A_CALL = 400_000, 200


class Values:
    def __init__(self, io: TaskIO) -> None:
        self._io = io
        self._last_bulky = ("", "")

    async def load(self, stored: str, type: Any = None) -> Any:
        async with self._io:
            return decode(await self.unpack(stored), type)

    async def unpack(self, stored: str) -> str:
        """The JSON that a stored form stands for."""
        bulky = bulky_of(stored)
        if bulky is None:
            return stored
        sha, text = self._last_bulky
        if sha != bulky.sha:
            chunks: list[str] = []
            size = 0
            while size < bulky.size:
                more = await self._io.query(
                    "read_value", sha=bulky.sha, first=len(chunks) + 1, characters=2 * CHARACTERS_A_CALL
                )
                if more == 0 and not self._io.is_broken:  # The caller learnt of it before Redis lost recent writes.
                    raise Unavailable(f"Redis no longer has a large value of task {self._io.id!r}")
                if not more:
                    raise await self._io.fail("a large value that it stored cannot be read")
                chunks, size = chunks + more, size + sum(map(len, more))
            text = "".join(chunks)
            self._last_bulky = (bulky.sha, text)
        return text

    async def store(self, encoded: str, by: Credentials | None = None) -> str:
        """The stored form of some JSON, with any chunks uploaded."""
        chunks: Chunks = {}
        stored = pack(encoded, chunks)
        await self.upload(chunks, by)
        return stored

    async def upload(self, chunks: Chunks, by: Credentials | None = None, upload: str | None = None) -> None:
        """Chunks stay unseen until a write names them. With an `upload` id, they go again unless that write lands."""
        batch: Chunks = {}
        size = 0
        for number, (field, chunk) in enumerate(chunks.items(), 1):
            batch[field], size = chunk, size + len(chunk)
            if size >= CHARACTERS_A_CALL or len(batch) == CHUNKS_A_CALL or number == len(chunks):
                await self._io.write("upload", *batch.values(), by=by, fields=list(batch), upload=upload)
                batch, size = {}, 0
