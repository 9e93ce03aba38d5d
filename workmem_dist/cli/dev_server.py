"""A server on this machine, for development."""

import asyncio
import os
import shutil
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from workmem_dist import Unavailable
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say, show

HOST = "127.0.0.1"
# Its stdin closes when this process dies, even by SIGKILL, and it then stops the server.
GUARD = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"


def dev_server(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")] = 6379,
    folder: Annotated[
        Path | None, Option("--dir", metavar="DIR", help="Where to keep the data. Default: .workmem/server-PORT.")
    ] = None,
) -> None:
    """Run a local server until Ctrl-C, and print its URL."""
    port = _free(port)
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        asyncio.run(until_signal(_serve_real(program, port, (folder or Path(f".workmem/server-{port}")).absolute())))
    else:
        asyncio.run(until_signal(_serve_fake(port)))


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Unavailable(f"cannot listen on {HOST}:{port}: {cause}; choose another --port") from None


def _announce(port: int, what: str) -> None:
    say(f"{what}. Set WORKMEM_URL to:")
    show(f"redis://{HOST}:{port}")


async def _serve_fake(port: int) -> None:
    from workmem_dist.store.transport.fake_server import serve_fake  # Slow to import, and no other command needs it.

    with serve_fake(HOST, port):
        _announce(port, "No redis-server or valkey-server is on PATH, so this is fakeredis, which keeps nothing")
        await asyncio.Event().wait()


async def _serve_real(program: str, port: int, folder: Path) -> None:
    name, log = Path(program).name, deque[str](maxlen=2)
    settings = {"bind": HOST, "port": port, "dir": folder, "appendonly": "yes", "maxmemory-policy": "noeviction"}
    arguments = [part for setting, value in settings.items() for part in (f"--{setting}", str(value))]
    with _reserved(folder):
        async with _guarded(program, *arguments, "--save", "") as output:
            async for line in output:
                log.append(line.decode(errors="replace").strip())
                if b"Ready to accept connections" in line:
                    _announce(port, f"{name} keeps its data in {folder}")
    raise Unavailable(f"{name} stopped; its log ends: {' '.join(log)}")


@contextmanager
def _reserved(folder: Path) -> Iterator[None]:
    """Redis does not lock its files, and two servers would mix their writes in one log."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise Unavailable(f"cannot keep data in {folder}: {error.strerror}") from None
    with lock:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Unavailable(f"another dev-server uses {folder}; choose another --dir") from None
        yield


@asynccontextmanager
async def _guarded(*command: str) -> AsyncIterator[asyncio.StreamReader]:
    """The output of a child that ends with the block, or with this process."""
    # In sessions of their own, so that Ctrl-C reaches this process alone.
    start = asyncio.create_subprocess_exec
    child = await start(*command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True)
    guard = None
    try:
        guard = await start(
            sys.executable, "-IS", "-c", GUARD, str(child.pid), stdin=PIPE, stdout=DEVNULL, start_new_session=True
        )
        assert child.stdout
        yield child.stdout
    finally:
        for process in filter(None, (child, guard)):
            with suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()
