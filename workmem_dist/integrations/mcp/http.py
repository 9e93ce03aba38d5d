"""The server over Streamable HTTP, for many clients at once."""

import asyncio
import hmac
import socket
from collections.abc import Sequence

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from workmem_dist import Memory
from workmem_dist.integrations.mcp.holdings import Holdings
from workmem_dist.integrations.mcp.tools import server_for
from workmem_dist.runtime.concurrency import first_of
from workmem_dist.runtime.http_server import HttpServer

CLOSING_SECONDS = 2


async def serve_http(
    memory: Memory,
    roles: Sequence[str],
    scopes: Sequence[str],
    budget: int,
    *,
    listener: socket.socket,
    token: str,
    idle: float,
) -> None:
    """Runs until cancelled. Without a `token`, the listener must be on loopback."""
    holdings = Holdings(idle)
    server = server_for(memory, roles, scopes, budget, holdings)
    # With no token to stop it, a web page could reach loopback under a name of its own.
    hosts = [f"{name}:*" for name in ("localhost", "127.0.0.1", "[::1]", listener.getsockname()[0])]
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=not token,
        allowed_hosts=hosts,
        allowed_origins=[f"http://{host}" for host in hosts],
    )
    app = server.streamable_http_app(json_response=True, json_cancel_on_disconnect=True, transport_security=security)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())):
            refusal = JSONResponse({"error": "the token is missing or wrong"}, 401, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send)
        session = headers.get(MCP_SESSION_ID_HEADER, "")
        with holdings.present(session):
            await app(scope, receive, send)
        if scope["method"] == "DELETE":
            await holdings.hand_back(session)

    http = HttpServer(guarded)
    serving = None
    try:
        async with server.session_manager.run():
            serving = asyncio.create_task(http.serve([listener]))
            await first_of(asyncio.wait([serving]), holdings.hand_back_idle())
        serving.result()
    finally:
        http.should_exit = True
        if serving:
            await asyncio.wait([serving], timeout=CLOSING_SECONDS)
