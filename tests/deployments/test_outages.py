"""One server that goes away, forgets its scripts, fills up or may evict."""

import asyncio
import random
from contextlib import ExitStack

import pytest
import redis
from support import running
from traffic import CHAIN, NAMESPACE, PATIENCE, crew_at, run_a_task, traffic_on

from rig.servers import DURABLE, Node
from rig.topologies import Cluster
from workmem_dist import Coordinator, Crew, NotFound, Step, Unavailable, connect

pytestmark = pytest.mark.anyio
LEASE = 2


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path, *DURABLE) as node:
        yield node


@pytest.fixture
async def memory(node):
    async with connect(node.url, namespace=NAMESPACE) as memory:
        yield memory


def gated_crew():
    """Its agent reports each start, and returns once the gate opens."""
    crew, starts, gate = Crew(), asyncio.Queue(), asyncio.Event()

    @crew.agent()
    async def hold(claim):
        starts.put_nowait(claim.step.id)
        await gate.wait()
        await claim.increment("steps")
        return claim.attempt

    return crew, starts, gate


@pytest.mark.parametrize("ends", ["during", "after"])
@pytest.mark.parametrize("fault", ["down", "frozen"])
async def test_an_outage_longer_than_the_lease_keeps_the_attempt(node, memory, fault, ends):
    crew, starts, gate = gated_crew()
    task = await memory.create_task("Outlast", [Step("slow")])
    async with running(crew.work(memory, lease=LEASE), crew.work(memory, lease=LEASE)):
        await starts.get()
        with getattr(node, fault)():
            if ends == "during":
                gate.set()
            await asyncio.sleep(2 * LEASE)
        if ends == "after":
            await asyncio.sleep(2 * LEASE)  # Time for a coordinator to take the step back, wrongly.
            gate.set()
        outcome = await task.wait(timeout=PATIENCE)
    assert (outcome.results, outcome.facts) == ({"slow": 1}, {"steps": 1})
    assert starts.empty()


async def test_work_goes_on_after_script_flush_and_restarts(node):
    async with traffic_on(node.url) as traffic:
        for _ in range(3):
            node.call("SCRIPT", "FLUSH")
            await traffic.flows(5)
            with node.down():
                pass
            await traffic.flows(5)


@pytest.mark.parametrize("fault", ["down", "frozen"])
async def test_callers_give_up_and_only_a_write_has_an_unknown_outcome(node, memory, fault, short_patience):
    task = await memory.create_task("Hold", facts={"n": 1})
    with getattr(node, fault)():
        async with asyncio.timeout(PATIENCE):
            read, write = await asyncio.gather(task.get("n"), task.increment("n"), return_exceptions=True)
    assert isinstance(read, Unavailable) and "unknown" not in str(read)
    assert isinstance(write, Unavailable) and "whether the write landed is unknown" in str(write)
    assert await task.get("n") in (1, 2)


@pytest.mark.parametrize("topology", [Node, Cluster])
async def test_a_server_with_too_many_clients_is_an_outage_and_no_refusal(tmp_path, topology, short_patience):
    with topology(tmp_path, password="secret") as deployment, ExitStack() as crowd:
        async with connect(deployment.url.replace("://", "://:secret@"), namespace=NAMESPACE) as memory:
            task = await memory.create_task("Hold", facts={"n": 1})
            for node in getattr(deployment, "nodes", [deployment]):
                client = crowd.enter_context(redis.from_url(node.url, password="secret", protocol=2))
                client.config_set("maxclients", 1)
                client.client_kill_filter(skipme=True)
            with pytest.raises(Unavailable, match="max number of clients"):
                await task.get("n")


async def test_at_maxmemory_a_write_fails_whole_and_deletion_works(node, memory):
    task = await memory.create_task("Hold", CHAIN, facts={"n": 1})
    node.call("CONFIG", "SET", "maxmemory", 1)
    keys, facts = sorted(node.call("KEYS", "*")), (await task.snapshot()).facts
    for write in (task.set("n", 2), task.note("a thought"), memory.create_task("Another", CHAIN)):
        with pytest.raises(Unavailable, match="maxmemory, so nothing was written"):
            await write
    assert sorted(node.call("KEYS", "*")) == keys
    assert (await task.snapshot()).facts == facts
    async with connect(node.url, namespace=NAMESPACE) as operator:
        await operator.task(task.id).cancel()
        await operator.task(task.id).delete()
    with pytest.raises(NotFound):
        await task.snapshot()
    assert node.call("KEYS", f"*{task.id}*") == []


async def test_the_crew_holds_its_results_until_deletion_makes_room(node, memory):
    crew, starts, gate = gated_crew()
    # Text that repeats itself would be stored in a few chunks.
    ballast = await memory.create_task("Ballast", facts={"bulk": random.Random(0).randbytes(8_000_000).hex()})
    task = await memory.create_task("Count", CHAIN)
    async with running(crew.work(memory, lease=LEASE)):
        await starts.get()
        node.call("CONFIG", "SET", "maxmemory", "12mb")
        gate.set()
        with pytest.raises(TimeoutError):
            await task.wait(timeout=2 * LEASE)
        await ballast.delete()
        outcome = await task.wait(timeout=PATIENCE)
    assert (outcome.results, outcome.facts) == ({"a": 1, "b": 1, "c": 1}, {"steps": 3})


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
async def test_a_server_that_may_evict_is_refused_unless_allowed(node, policy):
    node.call("CONFIG", "SET", "maxmemory-policy", policy)
    with pytest.raises(Unavailable, match=f"{policy}.*allow_eviction=true"):
        async with connect(node.url):
            pass
    assert node.call("DBSIZE") == 0
    async with crew_at(f"{node.url}?allow_eviction=true") as memory:
        await run_a_task(memory)


async def test_a_volatile_policy_evicts_nothing_of_a_task(node):
    node.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    async with crew_at(node.url) as memory:
        await run_a_task(memory)
        keys = set(node.call("KEYS", "*:task:*"))
        node.call("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(Unavailable, match="maxmemory"):
            await memory.create_task("Another")
        assert keys and set(node.call("KEYS", "*:task:*")) == keys
        node.call("CONFIG", "SET", "maxmemory", 0)


async def test_a_slow_pulse_does_not_spare_a_dead_worker_for_ever(memory):
    task = await memory.create_task("Goal", [Step("a")])
    await memory.claim("default", lease=0.1)  # Dropping the claim ends its heartbeat.
    for _ in range(8):
        await asyncio.sleep(1.6)  # The silence of a coordinator whose event loop is blocked.
        async with running(Coordinator(memory).run(), Coordinator(memory).run()):
            await asyncio.sleep(0.1)
        if (await task.summary()).counts == {"ready": 1}:
            return
    pytest.fail("the step was never taken back")
