"""A loopback TCP proxy that spoils chosen script calls."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

HOST = "127.0.0.1"


class Trap(NamedTuple):
    """Springs on the next script call that contains `marker`. `action` is drop, delay, black-hole or strand."""

    action: str
    side: str
    marker: bytes
    seconds: float


class Proxy:
    port: int

    def __init__(self, backend: int, traps: list[Trap], sprung: Counter[str]) -> None:
        self._backend, self._traps, self._sprung = backend, traps, sprung
        self._links: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._accept, HOST, 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]

    async def close(self) -> None:
        self._server.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        link = asyncio.create_task(self._link(reader, client))
        self._links.add(link)
        link.add_done_callback(self._links.discard)

    async def _link(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                replies, server = await asyncio.open_connection(HOST, self._backend)
                for_reply: list[Trap] = []
                back = asyncio.create_task(self._pass_replies(replies, client, for_reply))
                try:
                    await self._pass_requests(requests, client, server, for_reply)
                finally:
                    back.cancel()
                    server.close()
        finally:
            client.close()

    async def _pass_requests(
        self,
        requests: asyncio.StreamReader,
        client: asyncio.StreamWriter,
        server: asyncio.StreamWriter,
        for_reply: list[Trap],
    ) -> None:
        while data := await requests.read(1 << 16):
            trap = self._trap_for(data)
            if trap and trap.side == "reply":
                for_reply.append(trap)
            elif trap and not await self._spring(trap, requests, client):
                return
            server.write(data)
            await server.drain()

    async def _pass_replies(
        self, replies: asyncio.StreamReader, client: asyncio.StreamWriter, for_reply: list[Trap]
    ) -> None:
        with suppress(OSError):
            while data := await replies.read(1 << 16):
                if for_reply and not await self._spring(for_reply.pop(), replies, client):
                    break
                client.write(data)
                await client.drain()
        client.close()

    def _trap_for(self, data: bytes) -> Trap | None:
        # Replication and the Sentinels' own traffic pass unharmed.
        for trap in self._traps:
            if b"EVALSHA" in data[:24] and trap.marker in data:
                self._traps.remove(trap)
                return trap
        return None

    async def _spring(self, trap: Trap, source: asyncio.StreamReader, client: asyncio.StreamWriter) -> bool:
        """Returns whether the data goes on."""
        self._sprung[f"{trap.action} {trap.side}"] += 1
        if trap.action == "black-hole":
            while await source.read(1 << 16):
                pass
        if trap.action in ("drop", "black-hole"):
            return False
        if trap.action == "strand":  # The caller repeats the request, and the original arrives after the repeat.
            client.close()
        await asyncio.sleep(trap.seconds)
        return True
