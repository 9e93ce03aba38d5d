import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import redis
from support import require
from test_cli import project, started, workmem  # noqa: F401


@pytest.fixture
def real_program():
    require(shutil.which("redis-server") or shutil.which("valkey-server"), "redis-server on PATH")


def test_the_real_server_is_private_and_keeps_its_data(real_program):
    with started("dev-server", "--port", "0", "--dir", "my data") as server:
        with redis.from_url(server.stdout.readline().strip()) as client:
            settings = {"bind": "127.0.0.1", "appendonly": "yes", "maxmemory-policy": "noeviction"}
            assert client.config_get(*settings) == settings
            client.set("kept", "yes")
        assert "another dev-server" in workmem("dev-server", "--port", "0", "--dir", "my data", code=1).stderr
        children = psutil.Process(server.pid).children()
        server.send_signal(signal.SIGINT)
        assert server.wait() == 0
        assert children and not any(child.is_running() for child in children)
    with started("dev-server", "--port", "0", "--dir", "my data") as server:
        with redis.from_url(server.stdout.readline().strip()) as client:
            assert client.get("kept") == b"yes"
        server.terminate()
        assert server.wait() == 0


def test_the_real_server_does_not_outlive_a_kill(real_program):
    with started("dev-server", "--port", "0") as server:
        port = int(server.stdout.readline().rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), timeout=30) as client, suppress(ConnectionResetError):
            server.kill()
            assert client.recv(1) == b""


def test_a_busy_port_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        (line,) = workmem("dev-server", "--port", port, code=1).stderr.splitlines()
    assert port in line
    assert "in use" in line


@pytest.fixture
def fake_url():
    with started("dev-server", "--port", "0", env=os.environ | {"PATH": ""}) as server:
        assert "keeps nothing" in server.stderr.readline()
        yield server.stdout.readline().strip()
        server.terminate()
        assert server.wait() == 0


def test_fakeredis_serves_what_the_library_needs(fake_url):
    with redis.from_url(fake_url, protocol=2, socket_timeout=60) as client, client.pubsub() as listener:
        large = bytes(range(256)) * 2**15
        client.eval("redis.call('SET', KEYS[1], ARGV[1])", 1, "large", large)
        assert client.get("large") == large
        listener.subscribe("wake")
        assert listener.get_message(timeout=30)["type"] == "subscribe"
        with ThreadPoolExecutor() as pool:
            read = pool.submit(client.xread, {"log": 0}, block=30_000)
            client.eval("redis.call('XADD', KEYS[1], '*', 'a', 'b'); redis.call('PUBLISH', 'wake', 'up')", 1, "log")
            assert read.result()[0][1][0][1] == {b"a": b"b"}
        assert listener.get_message(timeout=30)["data"] == b"up"


def test_a_crew_runs_on_fakeredis(fake_url):
    with started("worker", "app:crew", "--url", fake_url):
        assert "succeeded" in workmem("submit", "plan.json", "--wait", "--url", fake_url).stderr
