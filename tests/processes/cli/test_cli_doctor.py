import json
import subprocess
import sys

from support import real_server

from rig.machine import free_port
from rig.servers import wait_until
from workmem_dist import Crew, Retry, Step, sync


def doctor(url):
    command = [sys.executable, "-m", "workmem_dist.cli", "doctor", "--json", "--url", url]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, {check["name"]: (check["level"], check["detail"]) for check in json.loads(done.stdout)}


def test_a_sound_server_passes_until_a_task_has_nobody_to_work_on_it(tmp_path):
    with real_server(tmp_path, free_port(), "--appendonly", "yes") as url:
        code, checks = doctor(url)
        assert code == 0
        assert {checks[name][0] for name in ("version", "eviction", "persistence", "tokenizer", "workers")} == {"ok"}
        assert checks["replicas"][0] == checks["coordinators"][0] == "warning"

        with sync.connect(url) as memory:
            memory.create_task("Wait", [Step("a", role="welder")])
        code, checks = doctor(url)
        assert (code, checks["coordinators"][0], checks["workers"][0]) == (1, "problem", "problem")
        assert "welder" in checks["workers"][1]


def test_a_worker_that_is_confined_to_another_task_serves_nothing_else(tmp_path):
    crew = Crew()
    with real_server(tmp_path, free_port()) as url:
        crew.agent("welder")(lambda claim: doctor(url)[1]["workers"])
        with sync.connect(url) as memory:
            memory.create_task("Wait", [Step("a", role="welder")])
        level, detail = crew.run("Look", [Step("look", role="welder")], url=url).results["look"]
    assert level == "problem" and "welder" in detail


def test_a_step_whose_backoff_is_over_needs_a_worker_too(tmp_path):
    with real_server(tmp_path, free_port()) as url:
        with sync.connect(url) as memory:
            memory.create_task("Wait", [Step("a", role="welder")])
            memory.claim("welder").fail(Retry(after=0.05))
        with sync.connect(url) as memory:
            wait_until(lambda: not memory.workers(), "the claimer's heartbeat to run out")
        level, detail = doctor(url)[1]["workers"]
    assert level == "problem" and "welder" in detail


def test_a_server_that_evicts_is_examined_and_not_just_refused(tmp_path):
    with real_server(tmp_path, free_port(), "--maxmemory-policy", "allkeys-lru") as url:
        code, checks = doctor(url)
    assert (code, checks["eviction"][0], checks["persistence"][0]) == (1, "problem", "warning")
