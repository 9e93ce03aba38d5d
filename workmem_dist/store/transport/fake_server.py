"""fakeredis on a loopback port, for machines that have no Redis."""

import io
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fakeredis import TcpFakeServer


@contextmanager
def serve_fake(host: str, port: int) -> Iterator[None]:
    """Accepts connections for the length of the block."""
    with _Server((host, port)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(TcpFakeServer):
    # Each worker opens many connections at once, and socketserver's backlog is five.
    request_queue_size = socket.SOMAXCONN

    def get_request(self) -> tuple[socket.socket, Any]:
        accepted, address = super().get_request()
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _PatientSocket(fileno=accepted.detach()), address


class _PatientSocket(socket.socket):
    """fakeredis makes its sockets non-blocking, and would hang up on a reply that outgrows the send buffer."""

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        rest = memoryview(data)
        while rest:
            select.select([], [self], [])
            rest = rest[self.send(rest, flags) :]

    def makefile(self, *_: Any, **__: Any) -> Any:
        return _Chunks(super().makefile("rb", buffering=0))


class _Chunks(io.BufferedReader):
    """fakeredis copies all of a pending command for each "line" that it reads, but accepts pieces of any size."""

    def readline(self, size: int | None = -1, /) -> bytes:
        return self.read1(2**20)
