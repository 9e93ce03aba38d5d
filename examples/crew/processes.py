"""Starts `workmem` commands for the demo, and leaves none of them behind."""

import asyncio
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 8


class ProcessDied(Exception):
    """A process that the demo needs ended by itself."""


class Processes:
    """Starting and stopping never await, so a cancellation cannot come between a process and its clean-up."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.running: dict[int, subprocess.Popen[bytes]] = {}
        self.logs: dict[int, Path] = {}
        self.server: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The server goes last, because the others hand their steps back to it.
        self._stop([process for pid, process in self.running.items() if pid != self.server])
        self._stop([process for pid, process in self.running.items() if pid == self.server])

    def start(self, *arguments: str) -> int:
        log = self.folder / f"{len(self.logs)}-{arguments[0]}.log"
        with log.open("wb") as output:
            # Its own session keeps the terminal's Ctrl-C from it, so the demo decides the order of stopping.
            process = subprocess.Popen(
                [sys.executable, "-u", "-m", "workmem_dist.cli", *arguments],
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.running[process.pid], self.logs[process.pid] = process, log
        return process.pid

    async def start_server(self) -> str:
        """The URL of a new server, once it accepts connections."""
        self.server = self.start("dev-server", "--port", "0", "--dir", str(self.folder / "data"))
        while not (url := re.search(r"(redis://\S+)\n", self._output(self.server))):
            await asyncio.sleep(0.05)
        return url[1]

    def kill(self, pid: int) -> None:
        process = self.running.pop(pid)
        process.kill()
        process.wait()

    async def watch(self) -> None:
        """Raises when a process ends unasked, since the demo could otherwise wait for it forever."""
        while True:
            for pid, process in self.running.items():
                if process.poll() is not None:
                    raise ProcessDied(f"process {pid} ended with status {process.returncode}:\n{self._output(pid)}")
            await asyncio.sleep(0.2)

    def _output(self, pid: int) -> str:
        return self.logs[pid].read_text(encoding="utf-8", errors="replace")

    @staticmethod
    def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
        for process in processes:
            process.terminate()
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
            process.wait()
