"""The worker and coordinator processes."""

import multiprocessing
import os
import signal
from multiprocessing.process import BaseProcess
from pathlib import Path

from chaos.handlers import serve

KINDS = ("worker", "worker", "worker", "worker", "coordinator", "coordinator")


class Fleet:
    def __init__(self, url: str, folder: Path) -> None:
        # Forking from a server that has done the imports makes a replacement cheap.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["chaos.handlers"])
        self._url, self._folder = url, folder
        self.members: dict[int, BaseProcess] = {}
        self.crashes: list[str] = []

    def start(self, place: int) -> None:
        process = self._context.Process(target=serve, args=(KINDS[place], self._url, self._folder), daemon=True)
        process.start()
        self.members[place] = process

    def kill(self, place: int) -> None:
        process = self.members.pop(place)
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            self.crashes.append(f"a {KINDS[place]} ended by itself, with code {process.exitcode}")

    def signal(self, place: int, number: int) -> None:
        process = self.members[place]
        if process.pid and process.is_alive():
            os.kill(process.pid, number)

    def close(self) -> None:
        for place in list(self.members):
            self.kill(place)
