"""`workmem dashboard`."""

import asyncio
import secrets
from typing import Annotated

from typer import Option

from workmem_dist import Memory
from workmem_dist.cli.listening import Port, address_of, listen, read_token
from workmem_dist.cli.options import Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say, show
from workmem_dist.errors import MissingExtra

TOKEN_VARIABLE = "WORKMEM_DASHBOARD_TOKEN"


def dashboard(
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8377,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every action.")] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the web dashboard and Prometheus metrics until SIGTERM."""
    try:
        from workmem_dist.monitor.dashboard import Dashboard
    except ImportError as error:
        raise MissingExtra("the dashboard", "dashboard", error) from None
    chosen = read_token(TOKEN_VARIABLE)
    token, stop = chosen or secrets.token_urlsafe(24), asyncio.Event()

    async def serve(memory: Memory) -> None:
        with listen(host, port) as listener:
            address = address_of(host, listener)

            def announce() -> None:
                say(f"dashboard for {memory.label}, namespace {memory.namespace}")
                if chosen:  # That is a lasting secret, which must not reach a log.
                    say(f"the page asks for the token in {TOKEN_VARIABLE}")
                show(address if chosen else f"{address}?token={token}")

            await until_signal(Dashboard(memory, token, read_only).serve(listener, stop, announce), stop)

    with_memory(url, namespace, serve)
