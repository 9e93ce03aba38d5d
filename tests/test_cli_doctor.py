import json
import subprocess
import sys

from support import free_port, real_server

from workmem_dist import Step, sync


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


def test_a_server_that_evicts_is_examined_and_not_just_refused(tmp_path):
    with real_server(tmp_path, free_port(), "--maxmemory-policy", "allkeys-lru") as url:
        code, checks = doctor(url)
    assert (code, checks["eviction"][0], checks["persistence"][0]) == (1, "problem", "warning")
