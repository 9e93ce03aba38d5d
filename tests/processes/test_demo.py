"""The demo as `make demo` runs it: what it shows, and that it leaves nothing behind."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from support import ROOT, require

# Of the forty that the example generates, these bill for handling that nobody ordered.
OVERCHARGED = ["INV-1004", "INV-1005", "INV-1010", "INV-1021", "INV-1026"]
IN_POUNDS = [f"INV-{number}" for number in range(1003, 1041, 5)]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Demo:
    def __init__(self, process):
        self.process, self.output, self.children = process, "", set()

    def read_until(self, text):
        for line in self.process.stdout:
            self.output += line
            with suppress(psutil.NoSuchProcess):
                self.children.update(psutil.Process(self.process.pid).children(recursive=True))
            if text and text in line:
                return
        assert text is None, self.output

    def finish(self):
        self.read_until(None)
        return self.process.wait()


@contextmanager
def started(tmp_path, **environment):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "examples.crew.demo"],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        demo = Demo(process)
        try:
            yield demo
            assert len(demo.children) >= 6, demo.output
            assert not [child for child in demo.children if alive(child)]
            assert not list(scratch.iterdir())
            assert "Traceback" not in demo.output
        finally:
            process.kill()
            for child in filter(alive, demo.children):
                child.kill()


def check_story(output, unit):
    killed, held = re.search(r"kill -9 (\d+), in the middle of (.+)", output).groups()
    reruns = dict(re.findall(r"(\S+): running again in process (\d+)", output))
    assert reruns.keys() & held.split(", ")
    assert killed not in reruns.values()

    checks = [f"check-{invoice}" for invoice in IN_POUNDS]
    assert f"{len({*OVERCHARGED, *IN_POUNDS})} mismatches" in output
    assert re.search(r"Relied on it: (.+)", output)[1].split(", ") == checks
    assert re.search(r"Redone: (.+)", output)[1].split(", ") == [*checks, "mismatches"]

    report, _, rest = output.partition("Invoices checked: 40\n")
    assert re.findall(r"(INV-\d+) from", report) == OVERCHARGED

    context, _, rest = rest.partition("This context: ")
    assert "Reconcile the invoices with their orders" in context
    assert "PO-5040" in context
    size, full_size = (int(number.replace(",", "")) for number in re.findall(rf"([\d,]+) {unit}", rest))
    assert size <= 600 < full_size

    first_task = re.search(r"Task (\S+): Reconcile", output)[1]
    _, _, recalled = rest.partition(f"Recalled from task {first_task}:")
    assert re.findall(r"(INV-\d+) from", recalled) == OVERCHARGED
    assert "Attempt 2 starts, with 2 turns in its journal" in output and "The tests end with: OK" in output
    assert re.findall(r"answered call (\d+)", output) == [*"12345"]


def test_the_demo_on_a_real_server(tmp_path):
    require(shutil.which("redis-server") or shutil.which("valkey-server"), "redis-server on PATH")
    with started(tmp_path) as demo:
        assert demo.finish() == 0, demo.output
    check_story(demo.output, "tokens")


def test_the_demo_with_no_server_installed_and_no_vocabulary(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        proxy = f"http://127.0.0.1:{silent_proxy.getsockname()[1]}"
        offline = {"https_proxy": proxy, "HTTPS_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
        with started(tmp_path, PATH=str(tmp_path), TIKTOKEN_CACHE_DIR=str(tmp_path), **offline) as demo:
            assert demo.finish() == 0, demo.output
    check_story(demo.output, "bytes")


@pytest.mark.parametrize(
    ("number", "moment"),
    [(signal.SIGINT, "writer and auditor"), (signal.SIGINT, "kill -9"), (signal.SIGHUP, "reader: 10 of 40")],
    ids=["ctrl-c at the start", "ctrl-c in mid-task", "terminal closed"],
)
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, number, moment):
    with started(tmp_path) as demo:
        demo.read_until(moment)
        os.killpg(demo.process.pid, number)  # a terminal signals the whole foreground group
        assert demo.finish() == 130, demo.output


def test_the_demo_says_so_when_a_process_dies_unasked(tmp_path):
    with started(tmp_path) as demo:
        demo.read_until("writer and auditor")
        coordinator = int(re.search(r"process (\d+): coordinator", demo.output)[1])
        os.kill(coordinator, signal.SIGKILL)
        assert demo.finish() == 1
    assert f"The demo stopped: process {coordinator} ended" in demo.output
