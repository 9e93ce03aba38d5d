"""Sends commands and scripts to whichever node holds their key, and repeats them while it is away."""

import asyncio
import copy
import logging
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hiredis
import msgspec
from redis import exceptions
from redis.asyncio.connection import AbstractConnection
from redis.crc import key_slot

from workmem_dist.errors import Unavailable, WorkmemError
from workmem_dist.store import scripts
from workmem_dist.store.address import Address, Endpoint

REPLY_SECONDS = 5
PATIENCE_SECONDS = 15
MAX_CALLS = 32
TRANSIENT = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
)


log = logging.getLogger("workmem_dist")


@dataclass
class Outages:
    """Shared by every view of one server."""

    ongoing: bool = False
    last_seen: float = -float("inf")


class Server:
    """A single Redis, a Sentinel's primary or a cluster. Bound to the event loop that opened it.

    Whatever goes through `call` or `run` may be sent twice, so it must be a read or be safe to repeat.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.clustered = False
        self.fake = False
        self._primary: Endpoint | None = None
        self._slots: list[tuple[int, int, Endpoint]] = []
        self._routes_stale = bool(address.sentinels)
        self._idle: defaultdict[Endpoint | None, list[AbstractConnection]] = defaultdict(list)
        self._calls = asyncio.Semaphore(MAX_CALLS)
        self._closed = asyncio.Event()
        self._patient = False
        self.outages = Outages()

    def patient(self) -> "Server":
        """A view of this server whose calls outlast any outage, for work that must not be thrown away."""
        view = copy.copy(self)
        view._patient = True
        return view

    def for_another_loop(self) -> "Server":
        """The same server, already open, with connections of its own."""
        twin = Server(self.address)
        twin.clustered, twin.fake, twin._slots = self.clustered, self.fake, self._slots
        return twin

    async def open(self) -> None:
        """Finds out what kind of server this is. Tries once, so that a wrong URL fails at once."""
        try:
            reply = await self._send(await self._route(""), ("HELLO", 2))
            hello = dict(zip(reply[::2], reply[1::2], strict=True))
        except (*TRANSIENT, exceptions.RedisError) as error:
            raise Unavailable(f"cannot use Redis at {self.address.label}: {_cause(error)}") from None
        self.fake = hello["server"] == "fakeredis"
        if not self.fake and int(hello["version"].split(".")[0]) < 7:
            raise Unavailable(f"{self.address.label} runs Redis {hello['version']}; version 7.0 or later is needed")
        self.clustered = hello["mode"] == "cluster"
        self._routes_stale = self.clustered

    async def close(self) -> None:
        self._closed.set()
        await self._drop_idle()

    async def call(self, key: str, *command: str | int | float, blocks: float = 0) -> Any:
        """Sends one command to the node that holds `key`. A blocking read says for how many seconds."""
        return await self._persist(key, command, None, blocks)

    async def run(self, name: str, keys: Sequence[str], arguments: Any, *payloads: str) -> Any:
        """Runs lua/NAME.lua with `arguments` as JSON in ARGV[1]."""
        script = scripts.load(name, shebang=not self.fake)
        command = ("EVALSHA", script.sha, len(keys), *keys, msgspec.json.encode(arguments), *payloads)
        return await self._persist(keys[0], command, script, 0)

    async def dedicated(self, key: str) -> AbstractConnection:
        """A connection that the caller owns."""
        return self.address.dial(await self._route(key))

    async def _persist(self, key: str, command: tuple[Any, ...], script: scripts.Script | None, blocks: float) -> Any:
        failures, give_up = 0, time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                endpoint = await self._route(key)
                if blocks:
                    return await self._send(endpoint, command, blocks=blocks)
                async with self._calls:
                    reply = await self._send(endpoint, command, script)
                if failures and self.outages.ongoing:
                    self.outages.ongoing = False
                    log.warning("Redis at %s answers again", self.address.label)
                return reply
            except exceptions.OutOfMemoryError:
                trouble = f"Redis at {self.address.label} is at its maxmemory, so nothing was written"
                if not self._patient:
                    raise Unavailable(trouble) from None
            except (OSError, exceptions.RedisError) as error:
                if not isinstance(error, TRANSIENT) and not str(error).startswith("BUSY"):
                    raise WorkmemError(f"Redis at {self.address.label} refused a call: {error}") from None
                trouble = f"no answer from Redis at {self.address.label}: {_cause(error)}"
                self.outages.last_seen = time.monotonic()
            failures += 1
            # A blocked event loop uses up the time without Redis being at fault, hence the count.
            if not self._patient and failures > 2 and time.monotonic() > give_up:
                unknown = "; whether the write landed is unknown" if script and script.writes else ""
                raise Unavailable(trouble + unknown)
            if failures == 6 and not self.outages.ongoing:
                self.outages.ongoing = True
                log.warning("%s; trying again", trouble)
            self._routes_stale = self.clustered or bool(self.address.sentinels)
            await self._drop_idle()
            await asyncio.sleep(min(0.005 * 2 ** min(failures, 6), 0.3) * random.uniform(0.5, 1))

    async def _send(
        self,
        endpoint: Endpoint | None,
        command: tuple[Any, ...],
        script: scripts.Script | None = None,
        blocks: float = 0,
    ) -> Any:
        if self._closed.is_set():
            raise WorkmemError("this memory is closed: use it inside its `connect` block")
        idle = self._idle[endpoint]
        connection = idle.pop() if idle else self.address.dial(endpoint)
        try:
            async with asyncio.timeout(REPLY_SECONDS + blocks):
                if script and self.fake:
                    # fakeredis keeps no compiled form, and its TCP server hangs up after an error such as NOSCRIPT.
                    command = ("EVAL", script.source, *command[2:])
                try:
                    reply = await exchange(connection, command)
                except exceptions.NoScriptError:
                    assert script
                    reply = await exchange(connection, ("EVAL", script.source, *command[2:]))
            if self.address.in_process:
                await asyncio.sleep(0)  # fakeredis answers without yielding, which would starve other tasks.
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        if self._closed.is_set() or len(idle) >= MAX_CALLS:
            await connection.disconnect(nowait=True)
        else:
            idle.append(connection)
        return reply

    async def _route(self, key: str) -> Endpoint | None:
        if self._routes_stale:
            await self._find_routes()
        if not self.clustered:
            return self._primary
        slot = key_slot(key.encode())
        for first, last, endpoint in self._slots:
            if first <= slot <= last:
                return endpoint
        raise exceptions.ConnectionError(f"no node of the cluster serves slot {slot}")

    async def _find_routes(self) -> None:
        nodes: list[Endpoint | None] = [*(self.address.sentinels or {endpoint for *_, endpoint in self._slots})]
        random.shuffle(nodes)
        failure: Exception = exceptions.ConnectionError(f"no Sentinel knows a service named {self.address.service!r}")
        for node in nodes if self.address.sentinels else [*nodes, None]:
            login = self.address.sentinel_login | {"db": 0} if self.address.sentinels else {}
            connection = self.address.dial(node, **login)
            try:
                async with asyncio.timeout(1 if len(nodes) > 1 else REPLY_SECONDS):
                    if self.clustered:
                        asked = node[0] if node else self.address.options["host"]
                        ranges = await exchange(connection, ("CLUSTER", "SLOTS"))
                        self._slots = [(first, last, (at[0] or asked, at[1])) for first, last, at, *_ in ranges]
                    elif at := await exchange(
                        connection, ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.address.service)
                    ):
                        self._primary = (at[0], int(at[1]))
                    else:
                        continue
                self._routes_stale = False
                return
            except TRANSIENT as error:
                failure = error
            finally:
                await connection.disconnect(nowait=True)
        raise failure

    async def _drop_idle(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().disconnect(nowait=True)


async def exchange(connection: AbstractConnection, command: tuple[Any, ...]) -> Any:
    await connection.send_packed_command(hiredis.pack_command(command), check_health=False)
    return await connection.read_response()


def _cause(error: Exception) -> str:
    if isinstance(error, exceptions.AuthenticationError):
        return "the user name or password is wrong or missing"
    return " ".join(str(error).split()).rstrip(".") or "timed out"
