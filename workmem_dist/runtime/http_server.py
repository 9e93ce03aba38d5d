"""The HTTP server of the dashboard and of MCP. Both extras install uvicorn."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        # No access log, as a URL may hold a token.
        super().__init__(uvicorn.Config(app, lifespan="off", ws="none", access_log=False, log_config=None))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's to handle."""
        yield
