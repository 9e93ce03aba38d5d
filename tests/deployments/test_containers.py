"""The Compose file as Compose reads it, and its services as local processes. No image is built or run."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from postgres_server import shared_postgres_url
from support import ROOT, require

from rig.machine import free_port

PASSWORD = "0123abcd4567ef"


def compose_config(**variables):
    candidates = [["docker-compose"], ["docker", "compose"]]
    compose = require(next(filter(reads_json, candidates), None), "Docker Compose 2 or newer")
    ours = ("REDIS_", "POSTGRES_", "COMPOSE_", "WORKMEM_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | variables
    command = [*compose, "--file", ROOT / "docker-compose.yml", "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def reads_json(compose):
    if not shutil.which(compose[0]):
        return False
    return "json" in subprocess.run([*compose, "config", "--help"], capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def services():
    done = compose_config(REDIS_PASSWORD=PASSWORD)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("variables", [{}, {"REDIS_PASSWORD": ""}])
def test_there_is_no_default_password(variables):
    done = compose_config(**variables)
    assert done.returncode != 0
    assert "put REDIS_PASSWORD=" in done.stderr


def test_no_port_is_open_beyond_loopback(services):
    opened = {name: [port["host_ip"] for port in each["ports"]] for name, each in services.items() if "ports" in each}
    assert opened == {"redis": ["127.0.0.1"], "dashboard": ["127.0.0.1"]}
    assert services["dashboard"]["command"][-2:] == ["--host", "0.0.0.0"]


def test_workers_can_be_scaled(services):
    assert not services["worker"].keys() & {"container_name", "ports"}


def test_the_crew_waits_for_a_healthy_server(services):
    for name in ("coordinator", "worker", "submit"):
        assert services[name]["depends_on"]["redis"]["condition"] == "service_healthy"


def test_postgres_runs_only_under_its_profile(services, request):
    assert "postgres" not in services
    url = f"postgresql://workmem:{PASSWORD}@postgres/workmem"
    done = compose_config(
        REDIS_PASSWORD=PASSWORD, COMPOSE_PROFILES="postgres", POSTGRES_PASSWORD=PASSWORD, WORKMEM_LONG_TERM=url
    )
    chosen = json.loads(done.stdout)["services"]
    assert chosen["postgres"]["environment"] == {"POSTGRES_USER": "workmem", "POSTGRES_PASSWORD": PASSWORD}
    assert "ports" not in chosen["postgres"]
    for name in ("coordinator", "worker", "submit"):
        assert chosen[name]["environment"]["WORKMEM_LONG_TERM"] == url
        assert chosen[name]["depends_on"]["postgres"]["condition"] == "service_healthy"

    _, *health_check = chosen["postgres"]["healthcheck"]["test"]
    port = urlsplit(shared_postgres_url(request.config)).port
    assert subprocess.run([*health_check, "--port", str(port)]).returncode == 0
    assert subprocess.run([*health_check, "--port", str(free_port())]).returncode != 0


def dockerfile(instruction):
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text(encoding="utf-8").splitlines()]
    return [[word for word in line[1:] if not word.startswith("--")] for line in lines if line[:1] == [instruction]]


def test_the_image_does_not_run_as_root():
    assert int(dockerfile("USER")[-1][0]) > 0


def test_the_builder_is_sent_what_the_image_copies_and_nothing_else():
    rules = (ROOT / ".dockerignore").read_text(encoding="utf-8").splitlines()
    copied = {source for *sources, _ in dockerfile("COPY") for source in sources}
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)


@pytest.fixture
def image_workdir(tmp_path):
    """The image's working folder, holding only what the Dockerfile copies there."""
    image = tmp_path / "image"
    for *sources, target in dockerfile("COPY"):
        for source in sources:
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, image / target.lstrip("/"))
    return image / dockerfile("WORKDIR")[-1][0].lstrip("/")


def test_the_services_reconcile_the_invoices(services, image_workdir, tmp_path):
    require(shutil.which("redis-server") and shutil.which("redis-cli"), "redis-server and redis-cli on PATH")
    port = str(free_port())

    def environment(name):
        own = {
            key: value.replace("@redis:6379", f"@127.0.0.1:{port}")
            for key, value in services[name]["environment"].items()
        }
        return os.environ | own | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    @contextmanager
    def service(name, *options, stdout=None):
        command = [*services[name]["command"], *options]
        with subprocess.Popen(command, cwd=image_workdir, env=environment(name), stdout=stdout, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def shell(command, **overrides):
        command = command.replace("redis-cli", f"redis-cli -p {port}")
        return subprocess.run(command, shell=True, env=environment("redis") | overrides, capture_output=True, text=True)

    _, health_check = services["redis"]["healthcheck"]["test"]
    assert shell(health_check).returncode != 0
    with ExitStack() as stack:
        local = ["--port", port, "--bind", "127.0.0.1", "--dir", tmp_path]
        redis = stack.enter_context(service("redis", *local, stdout=subprocess.PIPE))
        assert any("Ready to accept" in line for line in redis.stdout)
        assert shell(health_check).returncode == 0
        assert shell(health_check, REDISCLI_AUTH="wrong").returncode != 0
        assert shell("redis-cli config get appendonly").stdout.split() == ["appendonly", "yes"]
        assert shell("redis-cli config get maxmemory-policy").stdout.split() == ["maxmemory-policy", "noeviction"]

        crew = [stack.enter_context(service(name)) for name in ("coordinator", "worker", "worker")]
        submit = stack.enter_context(service("submit", stdout=subprocess.PIPE))
        report, _ = submit.communicate()
        assert submit.returncode == 0
        assert report.count(" differs from ") == 5
        assert report.endswith("Invoices checked: 40\n")

        crew.append(stack.enter_context(service("dashboard", "--host=127.0.0.1", "--port=0", stdout=subprocess.PIPE)))
        metrics = httpx.get(crew[-1].stdout.readline().strip().replace("/?", "/metrics?"), trust_env=False)
        assert 'workmem_tasks{status="succeeded"} 1.0' in metrics.text

        for process in crew:
            process.terminate()
        assert [process.wait() for process in crew] == [0, 0, 0, 0]
