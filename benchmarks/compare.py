"""Run this library beside streaq, Dramatiq, Celery and a bare Lua floor, on one server: make bench"""

import argparse
import json
import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from redis import Redis

from benchmarks.report import FLOOR, OURS, Samples, chart, tables
from benchmarks.workloads import WORKERS
from rig.servers import redis_server

ROOT = Path(__file__).parent.parent
MODULES = {OURS: "workmem", "streaq": "streaq", "Dramatiq": "dramatiq", "Celery": "celery", FLOOR: "floor"}
PASS_TIMEOUT_SECONDS = 120


def command_for(system: str) -> list[str]:
    module = MODULES[system]
    python = Path(sys.executable) if system == OURS else ROOT / f".venv-bench-{module}/bin/python"
    if not python.exists():
        sys.exit(f"{system} has no environment at {python}; `make bench` makes it")
    return [str(python), "-m", f"benchmarks.peers.{module}"]


def run_pass(system: str, url: str) -> Any:
    """Start the system's workers, and return what its driver measured."""
    command = command_for(system)
    # Settings from the caller's shell must not point a worker elsewhere.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("WORKMEM_", "CELERY_"))}
    options: dict[str, Any] = {
        "cwd": ROOT,
        "env": inherited | {"BENCH_URL": url, "OTEL_SDK_DISABLED": "true"},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    with ExitStack() as stack:
        workers = []
        for _ in range(WORKERS):
            workers.append(stack.enter_context(subprocess.Popen([*command, "worker"], **options)))
            stack.callback(workers[-1].kill)
        if not all(worker.stdout and worker.stdout.readline() == "ready\n" for worker in workers):
            sys.exit(f"a worker of {system} did not start")
        driver = subprocess.run(command, timeout=PASS_TIMEOUT_SECONDS, check=True, **options)
        if any(worker.poll() is not None for worker in workers):
            sys.exit(f"a worker of {system} died during the run")
        return json.loads(driver.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how often each system runs each workload")
    parser.add_argument("--peers", nargs="*", choices=list(MODULES.values())[1:], help="compare with only these")
    parser.add_argument("--chart", type=Path, help="write an SVG chart to this file")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = MODULES.values() if arguments.peers is None else ["workmem", *arguments.peers]
    samples: Samples = {system: [] for system, module in MODULES.items() if module in chosen}
    with redis_server() as url, Redis.from_url(url) as server:
        version = cast(dict[str, Any], server.info("server"))["redis_version"]
        # Systems take turns within a round, so a slow spell of the machine falls on all of them.
        for number in range(1, arguments.rounds + 1):
            for system, runs in samples.items():
                print(f"round {number} of {arguments.rounds}: {system}", file=sys.stderr)
                runs.append(run_pass(system, url))
                server.flushall()
    print(f"Redis {version}, Python {platform.python_version()}, {os.cpu_count()} cores, {WORKERS} workers\n")
    print(tables(samples))
    if arguments.chart:
        arguments.chart.write_text(chart(samples))


if __name__ == "__main__":
    main()
