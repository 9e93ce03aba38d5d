"""Real worker processes for the tests."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

PATIENCE = 30


class WorkerProcess:
    """`lines` is what it has printed so far, on either stream."""

    def __init__(self, process):
        self.process = process
        self.lines = []
        self._printed = asyncio.Condition()
        self._reader = asyncio.create_task(self._read())

    def signal(self, number):
        # `send_signal` and `kill` poll first, which can take the exit code away from asyncio.
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    async def says(self, start):
        """The first line that starts this way."""
        async with asyncio.timeout(PATIENCE), self._printed:
            return await self._printed.wait_for(
                lambda: next((line for line in self.lines if line.startswith(start)), None)
            )

    async def ended(self):
        """Its exit code, once all that it printed is in `lines`."""
        async with asyncio.timeout(PATIENCE):
            await asyncio.shield(self._reader)
            return await self.process.wait()

    async def _read(self):
        async for line in self.process.stdout:
            async with self._printed:
                self.lines.append(line.decode().rstrip())
                self._printed.notify_all()


class Fleet:
    """Starts workers for `crew`, a MODULE:CREW in `folder`. On leaving, it kills the rest and prints their output."""

    def __init__(self, url, namespace, crew, folder):
        self.workers = []
        self._folder = folder
        self._command = ["-um", "workmem_dist.cli", "worker", crew, "--url", url, "--namespace", namespace]

    async def start(self, *options):
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *self._command,
            *map(str, options),
            cwd=self._folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self.workers.append(worker := WorkerProcess(process))
        await worker.says("worker for")
        return worker

    async def start_many(self, count, *options):
        return await asyncio.gather(*(self.start(*options) for _ in range(count)))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for worker in self.workers:
            worker.signal(signal.SIGKILL)
            await worker.ended()
            print(f"worker {worker.process.pid}:", *worker.lines[-30:], sep="\n  ")
