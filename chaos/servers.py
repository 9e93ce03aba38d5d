"""Real servers on loopback, each behind a proxy: one alone, or a primary and a replica under three Sentinels."""

import asyncio
import shutil
import socket
import subprocess
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from chaos.proxy import HOST, Proxy, Trap

SERVICE = "chaos"
PROGRAM = shutil.which("redis-server") or shutil.which("valkey-server")
DURABLE = "appendonly yes\nappendfsync always\nsave ''\nauto-aof-rewrite-min-size 16mb\nrepl-diskless-sync-delay 0\n"
# docs/failures.md: writes are not awaited in the first two seconds after a replica attaches.
REPLICA_NOTICED_SECONDS = 3


class Node:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            self.port: int = probe.getsockname()[1]

    async def start(self, settings: str, *flags: str) -> None:
        (self._folder / "conf").write_text(f"bind {HOST}\nport {self.port}\nlogfile log\n{settings}")

        async def serves() -> bool:
            if not self._process or self._process.poll() is not None:  # A connection may hold its port for a moment.
                self._process = subprocess.Popen([str(PROGRAM), "./conf", *flags], cwd=self._folder)
            return bool(await self.ask("PING"))

        await until(f"the server in {self._folder} to start", serves)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    async def ask(self, *command: Any) -> Any:
        client: Any = Redis(
            host=HOST, port=self.port, protocol=2, decode_responses=True, socket_timeout=5, retry=Retry(NoBackoff(), 0)
        )
        async with client:
            return await client.execute_command(*command)


async def until(what: str, holds: Callable[[], Awaitable[bool]]) -> None:
    for _ in range(1200):
        with suppress(RedisError, OSError):
            if await holds():
                return
        await asyncio.sleep(0.05)
    raise TimeoutError(f"gave up waiting for {what}")


class Deployment:
    def __init__(self, folder: Path, replicated: bool, injected: Counter[str]) -> None:
        self.traps: list[Trap] = []
        self._nodes = [Node(folder / f"redis-{n}") for n in range(1 + replicated)]
        self._proxies = [Proxy(node.port, self.traps, injected) for node in self._nodes]
        self.sentinels = [Node(folder / f"sentinel-{n}") for n in range(3 * replicated)]
        self._leader = 0

    @property
    def primary(self) -> Node:
        return self._nodes[self._leader]

    @property
    def url(self) -> str:
        if self.sentinels:
            return f"redis+sentinel://{','.join(f'{HOST}:{node.port}' for node in self.sentinels)}/{SERVICE}"
        return f"redis://{HOST}:{self._proxies[0].port}"

    async def start(self, stack: AsyncExitStack) -> None:
        for node in self._nodes + self.sentinels:
            stack.callback(node.kill)
        for number, proxy in enumerate(self._proxies):
            await proxy.start()
            stack.push_async_callback(proxy.close)
            await self._start_node(number)
        if self.sentinels:
            await until("the replica to catch up", self._is_replicated)
            watch = (
                f"sentinel monitor {SERVICE} {HOST} {self._proxies[0].port} 2\n"
                f"sentinel down-after-milliseconds {SERVICE} 1500\nsentinel failover-timeout {SERVICE} 3000\n"
            )
            for sentinel in self.sentinels:
                await sentinel.start(watch, "--sentinel")
            await until("the Sentinels to meet", self._can_fail_over)

    async def restart(self) -> None:
        self.primary.kill()
        await self._start_node(self._leader)

    async def fail_over(self, kill: bool) -> None:
        """Either the primary dies, or it is demoted while it still takes writes."""
        await until("a replica that the Sentinels can promote", self._can_fail_over)
        old, new = self._leader, 1 - self._leader

        async def is_ordered() -> bool:
            return bool(await self.sentinels[0].ask("SENTINEL", "FAILOVER", SERVICE))

        async def is_promoted() -> bool:
            named = [await node.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE) for node in self.sentinels]
            return all(int(port) == self._proxies[new].port for _, port in named)

        if kill:
            self.primary.kill()
        else:
            await until("a Sentinel to begin the failover", is_ordered)
        await until("the Sentinels to promote the replica", is_promoted)
        self._leader = new
        await asyncio.sleep(0 if kill else 2)
        self._nodes[old].kill()
        await self._start_node(old)
        await until("the old primary to catch up", self._is_replicated)
        await asyncio.sleep(REPLICA_NOTICED_SECONDS)

    async def _start_node(self, number: int) -> None:
        settings = f"{DURABLE}replica-announce-port {self._proxies[number].port}\n"
        if number != self._leader:
            settings += f"replicaof {HOST} {self._proxies[self._leader].port}\n"
        await self._nodes[number].start(settings)

    async def _is_replicated(self) -> bool:
        return bool((await self._nodes[1 - self._leader].ask("ROLE"))[3] == "connected")

    async def _can_fail_over(self) -> bool:
        for sentinel in self.sentinels:
            replicas = await sentinel.ask("SENTINEL", "REPLICAS", SERVICE)
            views = [dict(zip(fields[::2], fields[1::2], strict=True)) for fields in replicas]
            if not any(view["flags"] == "slave" and view["master-link-status"] == "ok" for view in views):
                return False
            if len(await sentinel.ask("SENTINEL", "SENTINELS", SERVICE)) < 2:
                return False
        return True
