"""`workmem mcp`."""

import asyncio
import ipaddress
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from workmem_dist import Coordinator, InvalidValue, Memory
from workmem_dist.cli.listening import address_of, listen, read_token
from workmem_dist.cli.options import Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say, show
from workmem_dist.model.names import check_names, milliseconds
from workmem_dist.runtime.concurrency import first_of

TOKEN_VARIABLE = "WORKMEM_MCP_TOKEN"
PORT, IDLE_SECONDS = 8378, 600


def mcp(
    role: Annotated[list[str] | None, Option(metavar="ROLE", help="Allow only this role. May be repeated.")] = None,
    scope: Annotated[list[str] | None, Option("--scope", metavar="SCOPE", help="A long-term scope to use.")] = None,
    budget: Annotated[int, Option(min=1, metavar="TOKENS", help="The largest context to give.")] = 4000,
    no_coordinator: Annotated[bool, Option("--no-coordinator", help="Leave coordinating to others.")] = False,
    http: Annotated[bool, Option("--http", help="Serve Streamable HTTP, to any number of clients.")] = False,
    host: Annotated[str | None, Option("--host", metavar="HOST", help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, metavar="N", help=f"Default: {PORT}; 0 picks one.")] = None,
    token_file: Annotated[Path | None, Option(metavar="FILE", help=f"Default: ${TOKEN_VARIABLE}.")] = None,
    idle: Annotated[
        float | None,
        Option(min=0.1, metavar="SECONDS", help=f"How long a silent client keeps its steps. Default: {IDLE_SECONDS}."),
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve MCP on stdin and stdout or over HTTP, so that a client can be a member of the crew."""
    from workmem_dist.integrations.mcp import serve_http, server_for

    roles, scopes = check_names(role or (), "role"), check_names(scope or (), "scope")

    if not http and (host, port, token_file, idle) != (None,) * 4:
        raise BadParameter("--host, --port, --token-file and --idle need --http")

    async def coordinating(memory: Memory, work: Coroutine[Any, Any, Any]) -> None:
        await until_signal(first_of(work, *([] if no_coordinator else [Coordinator(memory).run()])))

    async def serve_many(memory: Memory) -> None:
        token, name = read_token(TOKEN_VARIABLE, token_file), "127.0.0.1" if host is None else host
        seconds = milliseconds(idle or IDLE_SECONDS, "--idle") / 1000
        with listen(name, PORT if port is None else port) as listener:
            if not token and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
                raise InvalidValue(f"beyond loopback a token is required: set {TOKEN_VARIABLE} or give --token-file")
            say(f"MCP for {memory.label}, namespace {memory.namespace}, with {'a' if token else 'no'} token")
            show(f"{address_of(name, listener)}mcp")
            work = serve_http(memory, roles, scopes, budget, listener=listener, token=token, idle=seconds)
            await coordinating(memory, work)

    async def serve(memory: Memory) -> asyncio.Task[None]:
        serving = asyncio.create_task(server_for(memory, roles, scopes, budget).run_stdio_async())
        await coordinating(memory, asyncio.wait([serving]))
        return serving

    def leave(serving: asyncio.Task[None]) -> None:
        if not serving.done():
            os._exit(0)  # The SDK's read of stdin cannot be cancelled. The steps are handed back by now.
        serving.result()

    if http:
        with_memory(url, namespace, serve_many)
    else:
        with_memory(url, namespace, serve, then=leave)
