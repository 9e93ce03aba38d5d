"""Wake-ups over pub/sub. They are only hints: whoever waits for one also looks again on a timer."""

import asyncio
from collections.abc import Callable

from redis.exceptions import RedisError

from workmem_dist.store.namespace import Namespace
from workmem_dist.store.routing import exchange
from workmem_dist.store.server import REPLY_SECONDS

RESUBSCRIBE_SECONDS = 1


async def listen(namespace: Namespace, channel: str, on_signal: Callable[[str | None], None]) -> None:
    """Passes on each message until cancelled, and None after each subscription, as one may have been missed."""
    name = namespace.keys.prefix + channel
    while True:
        connection = None
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                connection = await namespace.server.dedicated(name)
                await exchange(connection, ("SUBSCRIBE", name))
            on_signal(None)
            while True:
                on_signal((await connection.read_response())[2])
        except (OSError, RedisError):
            pass
        finally:
            if connection:
                await connection.disconnect(nowait=True)
        await asyncio.sleep(RESUBSCRIBE_SECONDS)
