"""Holds back a write's acknowledgement until the primary's replicas have it."""

import logging
import time
from dataclasses import dataclass

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from workmem_dist.errors import Unavailable
from workmem_dist.store.transport.address import Endpoint
from workmem_dist.store.transport.routing import Routes, exchange, is_transient

CENSUS_SECONDS = 2
BLIND_CENSUS_SECONDS, BLIND_WAIT = 30, 50
_DEMOTED = "the server is no longer the primary"
log = logging.getLogger("workmem_dist")


class Unreplicated(Exception):
    """The primary has the write, but it may not survive a failover. Repeating it is safe."""


@dataclass
class _Replicas:
    """`expected` rises with each census. It falls only once the node is confirmed to be the primary still."""

    expected: int = 0
    connected: int = 0
    offset: int = 0
    counted_until: float = 0


class Replication:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._wait = round(routes.address.replica_wait * 1000)
        self._nodes: dict[Endpoint | None, _Replicas] = {}

    def forget(self, endpoint: Endpoint | None) -> None:
        """After a lost connection, a plain URL may lead to another server, such as a replica that was promoted."""
        if not self._routes.has_authority:
            self._nodes.pop(endpoint, None)

    async def confirm(
        self, connection: AbstractConnection, endpoint: Endpoint | None, key: str, repeated: bool
    ) -> None:
        """Call this right after a write, on its connection: WAIT speaks only for that."""
        if not self._wait:
            return
        replicas = self._nodes.get(endpoint)
        # A node that is new to this process may have lost its replicas to a failover that is under way.
        unproven = replicas is None and self._routes.has_authority
        replicas = replicas or _Replicas()
        if time.monotonic() > replicas.counted_until:
            await self._count(connection, replicas)
        have_it = 0
        if replicas.expected:
            if repeated and "{" in key:  # Only a hash tag keeps a second key on this node.
                await _write_something(connection, key)
            have_it = await _wait(connection, replicas.expected, self._wait)
        if have_it < replicas.expected or unproven:
            await self._accept_fewer(connection, endpoint, key, replicas, have_it)
        self._nodes[endpoint] = replicas

    async def _accept_fewer(
        self, connection: AbstractConnection, endpoint: Endpoint | None, key: str, replicas: _Replicas, have_it: int
    ) -> None:
        await self._count(connection, replicas)
        if not have_it and (replicas.connected or not self._routes.has_authority):
            raise Unreplicated("no replica has confirmed the write")
        if self._routes.has_authority and not await self._routes.is_still_primary(key, endpoint):
            raise Unreplicated("the server cannot be confirmed to be the primary still")
        if replicas.expected and not have_it:
            log.warning("the primary at %s has no replica left, so writes rest on it alone", endpoint)
        replicas.expected = have_it

    async def _count(self, connection: AbstractConnection, replicas: _Replicas) -> None:
        try:
            role = await exchange(connection, ("ROLE",))
        except exceptions.ResponseError as error:
            if is_transient(error):
                raise
            replicas.connected = 0  # An ACL or a proxy forbids the question.
            replicas.expected = max(replicas.expected, await _wait(connection, 1, BLIND_WAIT))
            replicas.counted_until = time.monotonic() + BLIND_CENSUS_SECONDS
            return
        if role[0] != "master":
            raise Unreplicated(_DEMOTED)
        keeping_up = sum(int(offset) >= replicas.offset for *_, offset in role[2])
        replicas.connected, replicas.offset = len(role[2]), role[1]
        replicas.expected = max(replicas.expected, keeping_up, min(replicas.connected, 1))
        replicas.counted_until = time.monotonic() + CENSUS_SECONDS


async def _wait(connection: AbstractConnection, replicas: int, milliseconds: int) -> int:
    try:
        return int(await exchange(connection, ("WAIT", replicas, milliseconds)))
    except exceptions.NoPermissionError:
        raise Unavailable(
            "the write landed on the primary, but the ACL forbids WAIT, so no replica can confirm it: "
            "allow WAIT, or add ?replica_wait=0 to the URL"
        ) from None
    except exceptions.ResponseError as error:
        if str(error).startswith("WAIT cannot be used with replica"):  # It was demoted since the write.
            raise Unreplicated(_DEMOTED) from None
        raise


async def _write_something(connection: AbstractConnection, key: str) -> None:
    """A repeat that finds its write done changes nothing, and would leave WAIT nothing to wait for."""
    await exchange(connection, ("EVAL", _TOUCH, 1, f"{key}:touch"))


_TOUCH = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], 1) return redis.call('DEL', KEYS[1])"
