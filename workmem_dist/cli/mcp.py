"""`workmem mcp`."""

import asyncio
import os
from typing import Annotated

from typer import Option

from workmem_dist import Coordinator, Memory
from workmem_dist.cli.options import Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.model.names import check_names
from workmem_dist.runtime.concurrency import first_of


def mcp(
    role: Annotated[list[str] | None, Option(metavar="ROLE", help="Allow only this role. May be repeated.")] = None,
    scope: Annotated[list[str] | None, Option("--scope", metavar="SCOPE", help="A long-term scope to use.")] = None,
    budget: Annotated[int, Option(min=1, metavar="TOKENS", help="The largest context to give.")] = 4000,
    no_coordinator: Annotated[bool, Option("--no-coordinator", help="Leave coordinating to others.")] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve MCP on stdin and stdout, so that the client can be a member of the crew."""
    from workmem_dist.integrations.mcp import server_for

    roles, scopes = check_names(role or (), "role"), check_names(scope or (), "scope")

    async def serve(memory: Memory) -> asyncio.Task[None]:
        serving = asyncio.create_task(server_for(memory, roles, scopes, budget).run_stdio_async())
        coordinators = [] if no_coordinator else [Coordinator(memory).run()]
        await until_signal(first_of(asyncio.wait([serving]), *coordinators))
        return serving

    def leave(serving: asyncio.Task[None]) -> None:
        if not serving.done():
            os._exit(0)  # The SDK's read of stdin cannot be cancelled. The steps are handed back by now.
        serving.result()

    with_memory(url, namespace, serve, then=leave)
