"""Real servers on loopback: alone, with replicas, behind Sentinels and as a cluster. The program is the one on PATH."""

import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry
from support import free_port, server_program

SLOTS = 16384
SERVICE = "crew"
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def wait_until(condition, what, seconds=60):
    """Polls, since servers announce none of this. One that is starting may refuse the question."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.ConnectionError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise AssertionError(f"gave up waiting for {what}")


class Node:
    """One server process. It logs to a file, because a pipe that nobody reads would fill and stop it."""

    def __init__(self, folder, *options, port=None, password=None, config=None):
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(folder) / f"node-{self.port}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log"
        self._password = password
        self._command = [server_program()]
        if config:
            (self.folder / "config").write_text(config)
            self._command.append(self.folder / "config")
        else:
            self._command += ["--save", "", "--repl-diskless-sync-delay", 0]
        self._command += ["--port", self.port, "--bind", "127.0.0.1", "--dir", self.folder, *options]
        if password:
            self._command += ["--requirepass", password] + ([] if config else ["--masterauth", password])

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, self._command)), stdout=log, stderr=log)
        wait_until(self._ready, "the server to start")

    def _ready(self):
        said = self.log.read_text()
        assert self.process.poll() is None, f"the server did not start:\n{said}"
        return "Ready to accept" in said or "+monitor" in said

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def down(self):
        self.kill()
        yield
        self.start()

    def call(self, *command):
        """The reply as the server gave it, without redis-py's parsing by command."""
        connection = redis.Connection(
            host="127.0.0.1",
            port=self.port,
            password=self._password,
            protocol=2,
            decode_responses=True,
            socket_timeout=30,
            retry=Retry(NoBackoff(), 0),
        )
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def await_replicas(self, count):
        wait_until(lambda: self.call("INFO", "replication").count("state=online") == count, "replicas")
        # A replica is sent nothing until its first acknowledgement.
        wait_until(lambda: self.call("PUBLISH", "sync", "") == 0 and self._replicas_with_data() == count, "replicas")

    def _replicas_with_data(self):
        return sum(int(offset) > 0 for *_, offset in self.call("ROLE")[2])

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


class Replicated(ExitStack):
    """A primary and its replicas, behind a plain URL."""

    def __init__(self, folder, *options, replicas=1, password=None):
        super().__init__()
        self._folder, self._options, self._replicas, self._password = folder, options, replicas, password

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _node(self, *options):
        return self.enter_context(Node(self._folder, *self._options, *options, password=self._password))

    def _start(self):
        first = self._node()
        self.nodes = [first, *(self._node("--replicaof", "127.0.0.1", first.port) for _ in range(self._replicas))]
        first.await_replicas(self._replicas)
        self.url = first.url


class Sentinels(Replicated):
    """A primary and its replicas, watched by three Sentinels."""

    def __init__(self, folder, *options, down_after=2, sentinel_password=None, **settings):
        super().__init__(folder, *options, **settings)
        self._down_after, self._sentinel_password = down_after, sentinel_password

    def _start(self):
        super()._start()
        config = (
            f"sentinel monitor {SERVICE} 127.0.0.1 {self.nodes[0].port} 2\n"
            f"sentinel down-after-milliseconds {SERVICE} {self._down_after * 1000}\n"
            f"sentinel failover-timeout {SERVICE} 5000\n"
        ) + (f"sentinel auth-pass {SERVICE} {self._password}\n" if self._password else "")
        self.sentinels = [
            self.enter_context(Node(self._folder, "--sentinel", config=config, password=self._sentinel_password))
            for _ in range(3)
        ]
        wait_until(lambda: all(map(self._knows_everyone, self.sentinels)), "the Sentinels to meet")
        self.hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{self.hosts}/{SERVICE}"

    def _knows_everyone(self, sentinel):
        replicas = [_fields(row) for row in sentinel.call("SENTINEL", "REPLICAS", SERVICE)]
        linked = sum(replica["master-link-status"] == "ok" for replica in replicas)
        return linked == self._replicas and len(sentinel.call("SENTINEL", "SENTINELS", SERVICE)) == 2

    def primary(self):
        _, port = self.sentinels[0].call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return next(node for node in self.nodes if node.port == int(port))

    def force_failover(self):
        self.sentinels[0].call("SENTINEL", "FAILOVER", SERVICE)

    def await_successor(self, old):
        wait_until(lambda: self.primary() is not old, "a failover")


class Cluster(Replicated):
    """Three primaries, each with `replicas` replicas."""

    def __init__(self, folder, *options, replicas=0, down_after=2, **settings):
        clustered = ("--cluster-enabled", "yes", "--cluster-node-timeout", down_after * 1000)
        super().__init__(folder, *clustered, *options, replicas=replicas, **settings)

    def _start(self):
        self.nodes, buses = [], []
        for _ in range(3 * (1 + self._replicas)):
            buses.append(free_port())
            self.nodes.append(self._node("--cluster-port", buses[-1]))
        self.primaries = self.nodes[:3]
        self._ids = {node: node.call("CLUSTER", "MYID") for node in self.nodes}
        for number, node in enumerate(self.primaries):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
        for number, node in enumerate(self.nodes):
            for other, bus in zip(self.nodes[:number], buses, strict=False):
                node.call("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        self._await_all(lambda node: all(id in node.call("CLUSTER", "NODES") for id in self._ids.values()))
        for number, node in enumerate(self.nodes[3:]):
            node.call("CLUSTER", "REPLICATE", self._ids[self.primaries[number % 3]])
        for node in self.primaries:
            node.await_replicas(self._replicas)
        self._await_all(lambda node: node.call("CLUSTER", "NODES").count("slave") == 3 * self._replicas)
        self._await_all(lambda node: "cluster_state:ok" in node.call("CLUSTER", "INFO"))
        self.url = self.nodes[0].url

    def _await_all(self, condition):
        wait_until(lambda: all(map(condition, self.nodes)), "the cluster to form")

    def owner(self, key, asking=None):
        slot, ranges = key_slot(key.encode()), (asking or self.nodes[0]).call("CLUSTER", "SLOTS")
        port = next(at[1] for first, last, at, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def promote(self, replica):
        """A planned failover. Redis drops the order if it is not carried out within five seconds."""

        def leads():
            with suppress(redis.ResponseError):  # It is the primary by now.
                if time.monotonic() > orders[-1] + 6:
                    orders.append(time.monotonic())
                    replica.call("CLUSTER", "FAILOVER")
            return replica.call("ROLE")[0] == "master"

        orders = [float("-inf")]
        wait_until(leads, "a planned failover")

    def begin_to_move_slot_of(self, key):
        slot, source = key_slot(key.encode()), self.owner(key)
        target = self.primaries[(self.primaries.index(source) + 1) % 3]
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        return slot, source, target

    def move_slot_of(self, key):
        """Moves it to the next primary, a few keys at a time, as `redis-cli --cluster reshard` does."""
        slot, source, target = self.begin_to_move_slot_of(key)
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 3):
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, "KEYS", *keys)
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])
        self._await_all(lambda node: self.owner(key, node) is target)
        # Two primaries that raise their epochs at once can undo each other's moves.
        self._await_all(lambda node: self._epoch(node) == self._epoch(target))

    def _epoch(self, node):
        return next(line for line in node.call("CLUSTER", "INFO").split() if line.startswith("cluster_current_epoch"))


def _fields(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


# What WORKMEM_TEST_TOPOLOGY may name. A busy machine must not set off a failover under tests that expect none.
TOPOLOGIES = {
    "single": Node,
    "sentinel": lambda folder: Sentinels(folder, down_after=30),
    "cluster": lambda folder: Cluster(folder, down_after=15),
}
