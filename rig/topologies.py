"""Several servers on loopback: a primary with replicas, Sentinels, and a cluster."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import redis
from redis.crc import key_slot

from rig.machine import HOST, free_port
from rig.servers import Node, wait_until

SLOTS = 16384
SERVICE = "crew"


def sentinel_config(primary_port: int, down_after: float, failover_timeout: float) -> str:
    return (
        f"sentinel monitor {SERVICE} {HOST} {primary_port} 2\n"
        f"sentinel down-after-milliseconds {SERVICE} {down_after * 1000:.0f}\n"
        f"sentinel failover-timeout {SERVICE} {failover_timeout * 1000:.0f}\n"
    )


def can_fail_over(sentinel: Node, replicas: int) -> bool:
    """Whether it knows the two other Sentinels, and so many replicas that it could promote."""
    rows = sentinel.call("SENTINEL", "REPLICAS", SERVICE)
    views = [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]
    fit = sum(view["flags"] == "slave" and view["master-link-status"] == "ok" for view in views)
    return fit >= replicas and len(sentinel.call("SENTINEL", "SENTINELS", SERVICE)) >= 2


class Replicated(ExitStack):
    """A primary and its replicas, behind a plain URL."""

    def __init__(self, folder: Path, *options: object, replicas: int = 1, password: str | None = None) -> None:
        super().__init__()
        self._folder, self._options, self._replicas, self._password = folder, options, replicas, password

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _node(self, *options: object, port: int | None = None) -> Node:
        return self.enter_context(Node(self._folder, *self._options, *options, port=port, password=self._password))

    def _start(self) -> None:
        first = self._node()
        self.nodes = [first, *(self._node("--replicaof", HOST, first.port) for _ in range(self._replicas))]
        first.await_replicas(self._replicas)
        self.url = first.url


class Sentinels(Replicated):
    """A primary and its replicas, watched by three Sentinels."""

    def __init__(
        self,
        folder: Path,
        *options: object,
        replicas: int = 1,
        password: str | None = None,
        down_after: int = 2,
        sentinel_password: str | None = None,
    ) -> None:
        super().__init__(folder, *options, replicas=replicas, password=password)
        self._down_after, self._sentinel_password = down_after, sentinel_password

    def _start(self) -> None:
        super()._start()
        config = sentinel_config(self.nodes[0].port, self._down_after, failover_timeout=5)
        if self._password:
            config += f"sentinel auth-pass {SERVICE} {self._password}\n"
        self.sentinels = [
            self.enter_context(Node(self._folder, "--sentinel", config=config, password=self._sentinel_password))
            for _ in range(3)
        ]
        wait_until(lambda: all(can_fail_over(one, self._replicas) for one in self.sentinels), "the Sentinels to meet")
        self.hosts = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{self.hosts}/{SERVICE}"

    def primary(self) -> Node:
        _, port = self.sentinels[0].call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return next(node for node in self.nodes if node.port == int(port))

    def force_failover(self) -> None:
        self.sentinels[0].call("SENTINEL", "FAILOVER", SERVICE)

    def await_successor(self, old: Node) -> None:
        wait_until(lambda: self.primary() is not old, "a failover")


class Cluster(Replicated):
    """Three primaries, each with `replicas` replicas. `announced` maps each one's port to the one it gives out."""

    def __init__(
        self,
        folder: Path,
        *options: object,
        replicas: int = 0,
        password: str | None = None,
        down_after: int = 2,
        announced: dict[int, int] | None = None,
    ) -> None:
        clustered = ("--cluster-enabled", "yes", "--cluster-node-timeout", down_after * 1000)
        super().__init__(folder, *clustered, *options, replicas=replicas, password=password)
        self._announced = announced or {}

    def _start(self) -> None:
        self.nodes, buses = [], []
        for port in self._announced or [free_port() for _ in range(3 * (1 + self._replicas))]:
            buses.append(free_port())
            front = (
                ("--cluster-announce-port", self._announced[port], "--cluster-announce-bus-port", buses[-1])
                if self._announced
                else ()
            )
            self.nodes.append(self._node("--cluster-port", buses[-1], *front, port=port))
        self.primaries = self.nodes[:3]
        self._ids = {node: node.call("CLUSTER", "MYID") for node in self.nodes}
        for number, node in enumerate(self.primaries):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
        for number, node in enumerate(self.nodes):
            for other, bus in zip(self.nodes[:number], buses, strict=False):
                node.call("CLUSTER", "MEET", HOST, other.port, bus)
        self._await_all(lambda node: all(id in node.call("CLUSTER", "NODES") for id in self._ids.values()))
        for number, node in enumerate(self.nodes[3:]):
            node.call("CLUSTER", "REPLICATE", self._ids[self.primaries[number % 3]])
        for node in self.primaries:
            node.await_replicas(self._replicas)
        self._await_all(lambda node: node.call("CLUSTER", "NODES").count("slave") == 3 * self._replicas)
        self._await_all(lambda node: "cluster_state:ok" in node.call("CLUSTER", "INFO"))
        self.url = self.nodes[0].url

    def _await_all(self, condition: Callable[[Node], bool]) -> None:
        wait_until(lambda: all(map(condition, self.nodes)), "the cluster to form")

    def owner(self, key: str, asking: Node | None = None) -> Node:
        slot, ranges = key_slot(key.encode()), (asking or self.nodes[0]).call("CLUSTER", "SLOTS")
        port = next(at[1] for first, last, at, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def promote(self, replica: Node) -> None:
        """A planned failover. Redis drops the order if it is not carried out within five seconds."""

        def leads() -> bool:
            with suppress(redis.ResponseError):  # It is the primary by now.
                if time.monotonic() > orders[-1] + 6:
                    orders.append(time.monotonic())
                    replica.call("CLUSTER", "FAILOVER")
            return bool(replica.call("ROLE")[0] == "master")

        orders = [float("-inf")]
        wait_until(leads, "a planned failover")

    def begin_to_move_slot_of(self, key: str) -> tuple[int, Node, Node]:
        slot, source = key_slot(key.encode()), self.owner(key)
        target = self.primaries[(self.primaries.index(source) + 1) % 3]
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        return slot, source, target

    def move_slot_of(self, key: str) -> None:
        """Moves it to the next primary, a few keys at a time, as `redis-cli --cluster reshard` does."""
        slot, source, target = self.begin_to_move_slot_of(key)
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 3):
            source.call("MIGRATE", HOST, target.port, "", 0, 30_000, "KEYS", *keys)
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])
        self._await_all(lambda node: self.owner(key, node) is target)
        # Two primaries that raise their epochs at once can undo each other's moves.
        self._await_all(lambda node: self._epoch(node) == self._epoch(target))

    def _epoch(self, node: Node) -> str:
        info: str = node.call("CLUSTER", "INFO")
        return next(line for line in info.split() if line.startswith("cluster_current_epoch"))
