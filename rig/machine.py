"""Ports and programs of the machine that the rig runs on."""

import itertools
import os
import random
import shutil
import socket
from contextlib import suppress

HOST = "127.0.0.1"
# Each test process has ports of its own, below those that the system hands out, so none is taken before it is bound.
_FIRST_PORT = 10_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 22 * 1000
_ports = itertools.cycle(random.SystemRandom().sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))


class MissingProgram(Exception):
    """The tests turn this into a skip."""

    def __init__(self, what: str) -> None:
        super().__init__(f"needs {what}")
        self.what = what


def find_program(*names: str) -> str:
    """The first of these that is on PATH."""
    for name in names:
        if found := shutil.which(name):
            return found
    raise MissingProgram(f"{' or '.join(names)} on PATH")


def free_port() -> int:
    for port in itertools.islice(_ports, 1000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise RuntimeError("no port is free")
