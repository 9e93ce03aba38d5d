"""A loopback proxy in front of a Redis, which spoils the commands that a subclass chooses."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

import hiredis

from rig.machine import HOST

Command = list[bytes]


class Fault(NamedTuple):
    """`action` is drop, delay, black-hole or strand, and `side` is request or reply."""

    action: str
    side: str
    seconds: float = 0


class Proxy(ABC):
    port: int
    url: str

    def __init__(self, backend: int) -> None:
        self._backend = backend
        self._links: set[asyncio.Task[None]] = set()

    @abstractmethod
    def fault_for(self, command: Command) -> Fault | None:
        """What is to happen to this command or to its reply."""

    @abstractmethod
    def strikes(self, fault: Fault, command: Command, data: bytes) -> bool:
        """Whether the fault does happen, now that `data`, the request or the start of its reply, is here."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        server = await asyncio.start_server(self._accept, HOST, 0, backlog=1024)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        try:
            yield self
        finally:
            server.close()
            for link in self._links:
                link.cancel()
            await asyncio.gather(*self._links, return_exceptions=True)

    def _accept(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        link = asyncio.create_task(self._link(requests, client))
        self._links.add(link)
        link.add_done_callback(self._links.discard)

    async def _link(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                replies, server = await asyncio.open_connection(HOST, self._backend)
                for_reply: list[tuple[Fault, Command]] = []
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
        for_reply: list[tuple[Fault, Command]],
    ) -> None:
        parser, unparsed = hiredis.Reader(), 0
        while chunk := await requests.read(1 << 16):
            if not unparsed and chunk.startswith(b"\n"):  # A replica that loads sends bare lines, which are no command.
                server.write(b"\n")
                chunk = chunk.lstrip(b"\n")
            parser.feed(chunk)
            unparsed += len(chunk)
            while command := parser.gets():
                data = hiredis.pack_command(tuple(command))
                unparsed -= len(data)
                if fault := self.fault_for(command):
                    if fault.side == "reply":
                        for_reply.append((fault, command))
                    elif self.strikes(fault, command, data) and not await _survives(fault, requests, client):
                        return
                server.write(data)
            await server.drain()

    async def _pass_replies(
        self, replies: asyncio.StreamReader, client: asyncio.StreamWriter, for_reply: list[tuple[Fault, Command]]
    ) -> None:
        with suppress(OSError):
            while data := await replies.read(1 << 16):
                if for_reply:
                    fault, command = for_reply[0]
                    for_reply.clear()
                    if self.strikes(fault, command, data) and not await _survives(fault, replies, client):
                        break
                client.write(data)
                await client.drain()
        client.close()


async def _survives(fault: Fault, source: asyncio.StreamReader, client: asyncio.StreamWriter) -> bool:
    """Carries the fault out, and returns whether the data goes on."""
    if fault.action == "black-hole":
        while await source.read(1 << 16):
            pass
    if fault.action in ("drop", "black-hole"):
        return False
    if fault.action == "strand":  # The caller repeats the request, and the original arrives after the repeat.
        client.close()
    await asyncio.sleep(fault.seconds)
    return True
