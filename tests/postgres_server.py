"""A real PostgreSQL on loopback."""

import functools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import free_port, require

PASSWORD = "0pen5esame"


class PostgresServer:
    def __init__(self, folder):
        self._programs = Path(require(shutil.which("initdb"), "PostgreSQL's initdb on PATH")).resolve().parent
        self._data = folder / "data"
        self._options = {"cwd": folder}
        if os.name == "posix" and os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        self.port = free_port()
        self.url = f"postgresql://workmem:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        settings = ["--username=workmem", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        command = [self._programs / "initdb", "--no-sync", *settings, self._data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)

    def start(self):
        # Nothing reads the log after the start, so errors must not fill its pipe.
        quiet = ["-c", "log_min_messages=log", "-c", "log_checkpoints=off"]
        command = [self._programs / "postgres", "-D", self._data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen([*command, *quiet], stderr=subprocess.PIPE, text=True, **self._options)
        assert any("ready to accept connections" in line for line in self._process.stderr), "PostgreSQL did not start"

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.communicate()


@contextmanager
def postgres_server():
    # Not under pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="workmem-postgres-") as folder:
        server = PostgresServer(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@functools.cache
def shared_postgres_url(config):
    """One server until pytest exits. Tests keep apart by `namespace`."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(postgres_server()).url
