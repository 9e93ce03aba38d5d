"""`workmem watch`, `workers` and `events` as an operator's terminal and pipes get them."""

import json
import os
import signal
import subprocess

import pytest
from test_cli import HOSTILE, WORKMEM, workmem

from workmem_dist import Step


def test_a_terminal_shows_tasks_as_they_change_and_acts_on_nothing_in_their_text(memory):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "40"}
    screen = b""

    def wait_for(text):
        nonlocal screen
        while text.encode() not in screen:
            screen += os.read(ours, 65536)

    with subprocess.Popen([*WORKMEM, "watch"], stdin=theirs, stdout=theirs, env=environment) as watch:
        os.close(theirs)
        try:
            wait_for("no tasks")
            memory.create_task(HOSTILE, [Step("a", role="[bold]writer"), Step("b", after="a")], id="t-1")
            wait_for("no live worker for role '[bold]writer'")
            memory.claim("[bold]writer").complete()
            wait_for("1/2")
            wait_for("step.succeeded")
            watch.send_signal(signal.SIGINT)
            wait_for("\x1b[?1049l")  # back from the alternate screen
            assert watch.wait() == 0
        finally:
            watch.kill()
            os.close(ours)
    assert b"[red]x[/blue] :smile:" in screen
    assert not [raw for raw in ("\x1b]0;", "\x07", "\x9b", "\u202e") if raw.encode() in screen]


def test_one_frame_as_json_has_live_tasks_first(memory):
    memory.create_task("Live", [Step("a")], id="live")
    memory.create_task("Over", id="over").cancel()
    frame = json.loads(workmem("watch", "--once", "--json").stdout)
    assert [task["id"] for task in frame["tasks"]] == ["live", "over"]
    assert frame["task_counts"] == {"running": 1, "cancelled": 1} and list(frame["reasons"]) == ["live"]
    assert frame["events"][-1]["type"] == "task.cancelled"


def test_status_and_workers_list_who_is_there(memory):
    assert workmem("workers", "--json").stdout == "[]\n"
    memory.create_task("Goal", [Step("a", role="writer")], id="t")
    claim = memory.claim("writer")
    while not (listed := json.loads(workmem("workers", "--json").stdout)):
        pass
    for command in (["workers"], ["status"], ["status", "t"]):
        assert workmem(*command).stdout.splitlines()[-1].split()[:2] == [listed[0]["id"], "writer"]
    claim.release()


def test_followed_events_reach_a_pipe_at_once_and_end_quietly_with_it(memory):
    command = [*WORKMEM, "events", "--follow", "--json"]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as events:
        memory.create_task("Goal", id="first")
        assert json.loads(events.stdout.readline())["task_id"] == "first"
        events.stdout.close()
        memory.create_task("Goal", id="second")
        assert events.stderr.read() == b""
