"""`workmem dashboard`."""

import asyncio
import os
import re
import secrets
import socket
from typing import Annotated

from typer import Option

from workmem_dist import InvalidValue, Memory
from workmem_dist.cli.options import Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say, show
from workmem_dist.errors import MissingExtra

TOKEN_VARIABLE = "WORKMEM_DASHBOARD_TOKEN"


def dashboard(
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8377,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every action.")] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the web dashboard and Prometheus metrics until SIGTERM."""
    try:
        from workmem_dist.monitor.dashboard import Dashboard
    except ImportError as error:
        raise MissingExtra("the dashboard", "dashboard", error) from None
    chosen = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", chosen):
        raise InvalidValue(f"{TOKEN_VARIABLE} may hold only ASCII letters, digits and punctuation")
    token, stop = chosen or secrets.token_urlsafe(24), asyncio.Event()

    async def serve(memory: Memory) -> None:
        with _listen(host, port) as listener:
            name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            address = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"

            def announce() -> None:
                say(f"dashboard for {memory.label}, namespace {memory.namespace}")
                if chosen:  # That is a lasting secret, which must not reach a log.
                    say(f"the page asks for the token in {TOKEN_VARIABLE}")
                show(address if chosen else f"{address}?token={token}")

            await until_signal(Dashboard(memory, token, read_only).serve(listener, stop, announce), stop)

    with_memory(url, namespace, serve)


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        raise InvalidValue("--host is empty; 0.0.0.0 listens on every address")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidValue(f"cannot listen on {host} port {port}: {error.strerror}") from None
