"""Worker and coordinator processes, which end with the block that started them."""

import asyncio
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

PATIENCE = 30


class Program:
    """A Python program. `lines` is what it has printed so far, on either stream."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.lines: list[str] = []
        self._printed = asyncio.Condition()
        self._is_silent = False
        self._reader = asyncio.create_task(self._read())

    def signal(self, number: int) -> None:
        # `send_signal` and `kill` poll first, which can take the exit code away from asyncio.
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    async def says(self, start: str) -> str:
        """The first line that starts this way."""
        async with asyncio.timeout(PATIENCE), self._printed:
            while (line := next((line for line in self.lines if line.startswith(start)), None)) is None:
                if self._is_silent:
                    raise RuntimeError("\n".join([f"the process ended without saying {start!r}:", *self.lines]))
                await self._printed.wait()
            return line

    async def ended(self) -> int:
        """Its exit code, once all that it printed is in `lines`."""
        async with asyncio.timeout(PATIENCE):
            await asyncio.shield(self._reader)
            return await self.process.wait()

    async def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return await self.ended()

    async def _read(self) -> None:
        assert self.process.stdout
        while not self._is_silent:
            line = await self.process.stdout.readline()
            async with self._printed:
                if line:
                    self.lines.append(line.decode().rstrip())
                self._is_silent = not line
                self._printed.notify_all()


class Fork:
    """A function in a process that is forked from one which has done its imports, so it starts at once."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([function.__module__, "anyio._backends._asyncio"])  # anyio loads it late.
        self._process = context.Process(target=function, args=arguments, daemon=True)
        self._process.start()
        self._code: int | None = None

    def signal(self, number: int) -> None:
        if self._code is None and self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, number)

    async def kill(self) -> int:
        self.signal(signal.SIGKILL)
        if self._code is None:
            self._process.join()
            self._code = self._process.exitcode
            self._process.close()  # A long run would use up its file descriptors.
        assert self._code is not None
        return self._code


Member = TypeVar("Member", Program, Fork)


class Fleet:
    """The processes of one namespace. On leaving, it kills the rest and prints their output.

    `start` runs `workmem worker` in `folder` for `crew`, a MODULE:CREW. `add` takes in any other process.
    """

    def __init__(self, url: str, namespace: str, crew: str = "", folder: Path | None = None) -> None:
        self._members: list[Program | Fork] = []
        self._folder = folder
        self._command = ["-um", "workmem_dist.cli", "worker", crew, "--url", url, "--namespace", namespace]

    @property
    def workers(self) -> list[Program]:
        return [member for member in self._members if isinstance(member, Program)]

    def add(self, member: Member) -> Member:
        self._members.append(member)
        return member

    async def start(self, *options: object) -> Program:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *self._command,
            *map(str, options),
            cwd=self._folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        worker = self.add(Program(process))
        await worker.says("worker for")
        return worker

    async def start_many(self, count: int, *options: object) -> list[Program]:
        return await asyncio.gather(*(self.start(*options) for _ in range(count)))

    async def aclose(self) -> None:
        """Kills every process, and prints nothing."""
        for member in self._members:
            member.signal(signal.SIGKILL)
        for member in self._members:
            await member.kill()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
        for worker in self.workers:
            print(f"worker {worker.process.pid}:", *worker.lines[-30:], sep="\n  ")
