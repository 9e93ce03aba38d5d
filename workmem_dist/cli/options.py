"""Arguments that several commands share, and the connection that they describe."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Annotated, TypeVar

from typer import Argument, Option

from workmem_dist import InvalidValue, Memory, connect

T = TypeVar("T")

# `connect` reads the environment itself, so that no help text can show a password.
Url = Annotated[str | None, Option("--url", metavar="URL", help="The server. Default: $WORKMEM_URL.")]
Namespace = Annotated[
    str | None, Option("--namespace", metavar="NAME", help="The namespace. Default: $WORKMEM_NAMESPACE.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
TaskId = Annotated[str, Argument(metavar="TASK", help="The task's id.")]
Concurrency = Annotated[int, Option(min=1, metavar="N", help="How many steps to run at once.")]


def with_memory(
    url: str | None,
    namespace: str | None,
    use: Callable[[Memory], Awaitable[T]],
    opener: Callable[..., AbstractAsyncContextManager[Memory]] = connect,
    then: Callable[[T], None] = lambda _: None,
) -> T:
    """Calls `use` with a memory that other processes can reach. `then` gets the result once that is closed."""

    async def connected() -> T:
        async with opener(url, namespace=namespace) as memory:
            if memory.label.startswith("memory://"):
                raise InvalidValue(
                    "no other process can reach memory://; give a server's URL (`workmem dev-server` starts one), "
                    "or use `workmem run`"
                )
            result = await use(memory)
        then(result)
        return result

    return asyncio.run(connected())
