"""A short chaos run, and proof that its checker can fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from chaos.sabotage import PATCHES, copy_without
from rig.servers import server_program

ROOT = Path(__file__).resolve().parents[2]


def chaos(folder, *arguments):
    server_program()  # skips without one
    command = [sys.executable, "-m", "chaos", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(folder)}, capture_output=True, text=True)


def servers_in(folder):
    return [
        p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] and Path(p.info["cwd"]).parent.is_relative_to(folder)
    ]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("topology", "fault"),
    [("single", "restart Redis"), ("sentinel", "failover by kill"), ("cluster", "failover by kill")],
)
def test_a_short_run_breaks_no_promise(tmp_path, topology, fault):
    run = chaos(tmp_path, f"--topology={topology}", "--steps=500", "--faults=50")
    assert run.returncode == 0, run.stdout + run.stderr
    steps, faults = re.search(r"(\d+) steps and (\d+) faults", run.stdout.replace(",", "")).groups()
    assert int(steps) >= 500 and int(faults) >= 50
    assert fault in run.stdout and "drop reply" in run.stdout and "tasks damaged" in run.stdout
    assert all(work in run.stdout for work in ("spawns", "rate permits", "shared memos used", "slots held"))
    assert not servers_in(tmp_path)


@pytest.mark.timeout(300)
def test_the_checker_notices_a_missing_version_check(tmp_path):
    run = chaos(tmp_path, "--sabotage=versions", "--steps=400", "--faults=1")
    assert run.returncode == 1 and "BROKEN 3" in run.stdout, run.stdout + run.stderr


@pytest.mark.parametrize("safeguard", PATCHES)
def test_sabotage_changes_the_copy_alone(tmp_path, safeguard):
    name, check, _ = PATCHES[safeguard]
    copy_without(safeguard, tmp_path)
    assert check not in (tmp_path / "workmem_dist/store/lua/lib" / name).read_text()
    assert check in (ROOT / "workmem_dist/store/lua/lib" / name).read_text()
