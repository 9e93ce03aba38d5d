"""A memory that was opened before a fork. Each program runs in an interpreter of its own."""

import subprocess
import sys

import pytest
from postgres_server import shared_postgres_url

PRELUDE = """
import asyncio, os, sys
from workmem_dist import Step, WorkmemError, connect, sync
url, namespace, long_term = sys.argv[1:]

def in_children(work):
    children = []
    for number in range(3):
        if not (child := os.fork()):
            work(number)
            sys.exit()  # Through every `with` of the parent's.
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
"""
SYNC = """
with sync.connect(url, namespace=namespace, long_term=long_term) as memory:
    task = memory.create_task("Count", [Step("held"), *(Step(f"s{n}", role="child") for n in range(3))])
    memory.remember("parent", "tide")
    held = memory.claim("default")

    def work(number):
        for _ in range(20):
            task.increment("n")
        memory.remember(f"child-{number}", "tide")
        memory.claim("child", wait=10).complete(number)

    in_children(work)
    held.complete()
    assert task.wait(20).facts == {"n": 60}
    assert len(memory.recall("tide", limit=10)) == 4
"""
ASYNC = """
run = asyncio.new_event_loop().run_until_complete
opening = connect(url.replace("127.0.0.1", "localhost"), namespace=namespace, long_term=long_term)
memory = run(opening.__aenter__())
task = run(memory.create_task("Count"))
run(memory.remember("parent", "tide"))

def work(number):
    for _ in range(20):
        run(task.increment("n"))
    run(memory.remember(f"child-{number}", "tide"))
    run(opening.__aexit__(None, None, None))

in_children(work)
assert run(task.get("n")) == 60
assert len(run(memory.recall("tide", limit=10))) == 4
run(opening.__aexit__(None, None, None))
"""
IN_PROCESS = """
with sync.connect(url) as memory:
    task = memory.create_task("Count")

    def work(number):
        try:
            task.increment("n")
        except WorkmemError as error:
            sys.exit("across a fork" not in str(error))
        sys.exit("the write went to a copy")

    in_children(work)
"""


def run(program, *arguments):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program, *arguments], capture_output=True, timeout=40)
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.parametrize("program", [SYNC, ASYNC], ids=["sync", "async"])
@pytest.mark.parametrize("long_term", ["redis", "sqlite", "postgres"])
def test_children_use_their_parents_memory_at_once(request, url, namespace, tmp_path, program, long_term):
    if long_term == "sqlite":
        long_term = f"sqlite://{tmp_path}/records.db"
    run(program, url, namespace, shared_postgres_url(request.config) if long_term == "postgres" else long_term)


def test_a_memory_in_the_process_refuses_a_child():
    run(IN_PROCESS, "memory://", "", "")
