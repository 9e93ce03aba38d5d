"""Three primaries with a replica each. Every node announces its proxy, so clients reach it only through that."""

import asyncio
import random
from contextlib import AsyncExitStack

from chaos.deployment import OPTIONS, REPLICA_NOTICED_SECONDS, Deployment, start_node, until
from rig.machine import free_port
from rig.servers import Node
from rig.topologies import Cluster

SHARDS = 3
FAULTS = ("failover by kill", "restart a primary", "failover by order", "restart a replica")


class Sharded(Deployment):
    async def start(self, stack: AsyncExitStack) -> None:
        ports = [free_port() for _ in range(2 * SHARDS)]
        fronts = {port: (await self._proxy(stack, port)).port for port in ports}
        options = ("--cluster-allow-replica-migration", "no", "--cluster-require-full-coverage", "no")
        self._cluster = Cluster(self._folder, *OPTIONS, *options, replicas=1, down_after=3, announced=fronts)
        stack.push(self._cluster)
        await asyncio.to_thread(self._cluster.__enter__)
        self.url = self._proxies[0].url
        self._strikes = 0
        await asyncio.sleep(REPLICA_NOTICED_SECONDS)

    async def primaries(self) -> list[Node]:
        return [node for node in self._cluster.nodes if await _leads(node)]

    async def strike(self, rng: random.Random) -> str:
        fault = FAULTS[self._strikes % len(FAULTS)]
        self._strikes += 1
        pair = self._cluster.nodes[rng.randrange(SHARDS) :: SHARDS]
        primary, replica = pair if await _leads(pair[0]) else reversed(pair)
        if fault == "failover by order":
            await asyncio.to_thread(self._cluster.promote, replica)
        else:
            victim = replica if fault == "restart a replica" else primary
            victim.kill()
            if fault == "failover by kill":
                await until("the replica to take over", lambda: _leads(replica))
            await start_node(victim)
        await until("the cluster to be whole again", self._is_whole)
        await asyncio.sleep(REPLICA_NOTICED_SECONDS)
        return fault

    async def _is_whole(self) -> bool:
        roles = [await node.ask("ROLE") for node in self._cluster.nodes]
        views = [await node.ask("CLUSTER", "NODES") for node in self._cluster.nodes]
        is_agreed = all("fail" not in view and view.count("slave") == SHARDS for view in views)
        return is_agreed and sum(role[0] == "slave" and role[3] == "connected" for role in roles) == SHARDS


async def _leads(node: Node) -> bool:
    return bool((await node.ask("ROLE"))[0] == "master")
