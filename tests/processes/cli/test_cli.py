import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from rig.machine import free_port
from workmem_dist import Step, sync

WORKMEM = [sys.executable, "-m", "workmem_dist.cli"]
HOSTILE = "[red]x[/blue] :smile: \x1b]0;title\x07\x9b2J\u202e\nFORGED"
APP = f"""
import asyncio, time
from workmem_dist import Crew, PermanentError

crew = Crew()

@crew.agent()
async def double(claim):
    print("an agent's chatter")
    await claim.increment("done")
    return claim.step.input * 2

@crew.agent("broken")
async def broken(claim):
    raise PermanentError("out of stock " + {HOSTILE!r})

@crew.agent("stuck")
async def stuck(claim):
    print("started", flush=True)
    await asyncio.Event().wait()

@crew.agent("stuck-thread")
def stuck_thread(claim):
    print("started", flush=True)
    time.sleep(3600)
"""


def workmem(*arguments, code=0):
    done = subprocess.run([*WORKMEM, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    return done


@contextmanager
def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*WORKMEM, *arguments], text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def write_plan(*steps, goal="Double it", **options):
    Path("plan.json").write_text(json.dumps({"goal": goal, "steps": steps, **options}))


def assert_inert(text):
    assert "[red]x[/blue] :smile: " in text
    assert not set(text) & set("\x1b\x07\x9b\u202e")
    assert "\nFORGED" not in text


@pytest.fixture(autouse=True)
def project(isolated_environment):
    Path("app.py").write_text(APP)
    write_plan({"id": "a", "input": 2}, {"id": "b", "input": 3, "after": "a"})


@pytest.fixture
def server(real_url, namespace, monkeypatch):
    monkeypatch.setenv("WORKMEM_URL", real_url)
    monkeypatch.setenv("WORKMEM_NAMESPACE", namespace)


def test_run_needs_no_server_and_keeps_its_json_clean():
    done = workmem("run", "app:crew", "plan.json", "--json")
    outcome = {"status": "succeeded", "results": {"a": 4, "b": 6}, "facts": {"done": 2}, "errors": {}}
    assert json.loads(done.stdout) == outcome
    assert "chatter" in done.stderr


def test_run_names_the_cause_of_a_failure():
    write_plan({"id": "a", "role": "broken"}, {"id": "b", "input": HOSTILE})
    done = workmem("run", "app:crew", "plan.json", code=1)
    assert "status: failed" in done.stdout
    assert "out of stock" in done.stderr.splitlines()[-1]
    assert_inert(done.stdout)
    assert_inert(done.stderr)


def test_run_draws_a_bar_on_a_terminal_and_stops_on_ctrl_c():
    write_plan({"id": "a", "role": "stuck"}, {"id": "b", "input": 1})
    screen, terminal = os.openpty()
    with started("run", "app:crew", "plan.json", stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        drawn = b""
        while b"1/2" not in drawn:
            drawn += os.read(screen, 4096)
        run.send_signal(signal.SIGINT)
        while b"interrupted" not in drawn:
            drawn += os.read(screen, 4096)
        assert run.wait() == 130
    os.close(screen)


def test_a_task_through_separate_processes(server):
    with (
        started("worker", "app:crew", "--role", "default", "--no-coordinator") as worker,
        started("coordinator") as boss,
    ):
        assert workmem("submit", "plan.json", "--id", "job", "--wait").stdout == "job\n"
        for process in (worker, boss):
            assert "namespace" in process.stderr.readline()
            process.terminate()
            assert process.wait() == 0
    snapshot = json.loads(workmem("status", "job", "--json").stdout)
    assert (snapshot["status"], snapshot["facts"], snapshot["steps"]["b"]["attempts"]) == ("succeeded", {"done": 2}, 1)
    assert [task["id"] for task in json.loads(workmem("status", "--json").stdout)] == ["job"]
    events = [json.loads(line) for line in workmem("events", "job", "--json").stdout.splitlines()]
    assert [event["step_id"] for event in events if event["type"] == "step.succeeded"] == ["a", "b"]
    assert "task.succeeded" in workmem("events", "job", "--after", events[-2]["id"]).stdout.splitlines()[0]
    assert "succeeded" in workmem("cancel", "job", code=1).stderr


def test_a_task_that_nobody_works_on(server):
    write_plan({"id": "a", "role": "nobody"}, goal=HOSTILE, constraints=[HOSTILE], facts={"f": HOSTILE, "n": 2**70})
    done = workmem("submit", "plan.json", "--timeout", "0.1", code=1)
    assert "nobody" in done.stderr
    task = done.stdout.strip()
    assert_inert(workmem("status").stdout)
    assert_inert(workmem("status", task).stdout)
    as_json = workmem("status", task, "--json").stdout
    assert_inert(as_json)
    assert json.loads(as_json)["facts"] == {"f": HOSTILE, "n": 2**70}
    workmem("cancel", task)
    assert "task.cancelled" in workmem("events", task).stdout
    assert "missing" in workmem("status", "missing", code=1).stderr


def test_a_closed_pipe_is_quiet(server):
    workmem("submit", "plan.json", "--id", "job")
    with started("events", "job", "--json", "--no-follow") as events:
        events.stdout.close()
        assert events.stderr.read() == ""
        assert events.wait() == 1


@pytest.mark.parametrize("role", ["stuck", "stuck-thread"])
def test_a_second_signal_hands_steps_back(server, role):
    write_plan({"id": "a", "role": role, "retries": 0})
    workmem("submit", "plan.json", "--id", "job")
    with started("worker", "app:crew", "--lease", "100") as worker:
        assert worker.stdout.readline().startswith("started")
        for number in (signal.SIGTERM, signal.SIGINT):
            worker.send_signal(number)
        assert worker.wait(30) == 0
    assert json.loads(workmem("status", "job", "--json").stdout)["steps"]["a"]["status"] == "ready"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("status", 1, "WORKMEM_URL"),
        ("status --url http://:hunter2@127.0.0.1", 1, "redis://"),
        ("status --url redis://:hunter2@127.0.0.1:port", 1, "HOST[:PORT]"),
        ("worker app:crew --url redis://:hunter2@127.0.0.1:{dead}", 1, "cannot use Redis at redis://127.0.0.1"),
        ("run app:crew plan.json --url redis://:hunter2@127.0.0.1:{dead}", 1, "cannot use Redis"),
        ("submit plan.json --url memory://", 1, "no other process"),
        ("submit absent.yaml", 1, "cannot read absent.yaml"),
        ("submit redis://:hunter2@127.0.0.1", 1, "cannot read"),
        ("cancel job redis://user:hunter2@127.0.0.1", 2, "extra argument"),
        ("worker app", 1, "MODULE:CREW"),
        ("worker absent:crew", 1, "No module named 'absent'"),
        ("worker crashing:crew", 1, "crashing.py, line 1"),
        ("worker app:double", 1, "its crews: crew"),
        ("worker app:crew --role typo", 1, "'typo'"),
    ],
)
def test_a_mistake_gets_one_line(arguments, code, cause):
    Path("crashing.py").write_text("1 / 0")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        done = workmem(*arguments.format(dead=dead.getsockname()[1]).split(), code=code)
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert "hunter2" not in line
    assert done.stdout == ""


def test_help_shows_no_password(monkeypatch):
    monkeypatch.setenv("WORKMEM_URL", f"redis://:hunter2@127.0.0.1:{free_port()}")
    text = workmem("worker", "--help").stdout
    assert "WORKMEM_URL" in text
    assert "hunter2" not in text


def test_context_shows_what_a_step_saw(server):
    with sync.connect() as memory:
        task = memory.create_task("Audit", [Step("a", "Look at " + HOSTILE), Step("b", after=["a"])], facts={"rate": 2})
        claim = memory.claim("default")
        given = claim.context(300)
        claim.note("a later thought")
        claim.context(300)

    assert json.loads(workmem("context", task.id, "a", "--call", "1", "--json").stdout)["text"] == given.text
    shown = workmem("context", task.id, "a").stdout
    assert "context 2 of 2" in shown
    assert "fact:rate (v1)" in shown
    assert "a later thought" in shown
    assert "\x1b" not in shown
    assert "no contexts" in workmem("context", task.id, "b", code=1).stderr
