"""A loopback proxy in front of a test's Redis that loses the replies of one script, after the script has run."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from workmem_dist.store import scripts


class DroppingProxy:
    """Hangs up in place of the first reply to each call of `script` whose arguments `wanted` accepts."""

    def __init__(self, upstream, script, wanted):
        self.dropped = []  # each as the arguments of EVAL that follow the source
        self.url = None
        self._port = urlsplit(upstream).port
        self._script = scripts.load(script, shebang=True)
        self._wanted = wanted
        self._relays = set()

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._relay, "127.0.0.1", 0) as server:
            self.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield self
            finally:
                for relay in self._relays:
                    relay.cancel()
                await asyncio.gather(*self._relays, return_exceptions=True)

    def deliver_again(self, redis):
        """Sends each call once more, as a network that had held a copy back would."""
        for call in self.dropped:
            redis.eval(self._script.source, *call)

    def _doomed(self, command):
        names = (self._script.sha.encode(), self._script.source.encode())
        if command[0] not in (b"EVAL", b"EVALSHA") or command[1] not in names or command[2:] in self.dropped:
            return False
        return self._wanted(json.loads(command[3 + int(command[2])]))

    async def _relay(self, from_client, to_client):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        doomed = []

        async def requests():
            while header := await from_client.readline():
                raw, command = [header], []
                for _ in range(int(header[1:])):
                    size = await from_client.readline()
                    raw += [size, await from_client.readexactly(int(size[1:] or 0) + 2)]
                    command.append(raw[-1][:-2])
                if self._doomed(command):
                    doomed.append(command[2:])
                to_redis.write(b"".join(raw))

        async def replies():
            while data := await from_redis.read(2**16):
                if doomed and not data.startswith(b"-"):  # After an error such as NOSCRIPT, it has not run.
                    return self.dropped.append(doomed[0])
                doomed.clear()
                to_client.write(data)

        async def pump(direction):
            try:
                with suppress(ConnectionError, asyncio.IncompleteReadError):
                    await direction()
            finally:
                to_client.close()
                to_redis.close()

        pumps = [asyncio.create_task(pump(direction)) for direction in (requests, replies)]
        self._relays.update(pumps)
