"""Contexts on a Redis that is full, or that has gone back to an older snapshot."""

import pytest

from rig.servers import Node
from workmem_dist import Step, Unavailable, connect

pytestmark = pytest.mark.anyio


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node


async def test_a_full_redis_still_gives_contexts(node):
    async with connect(node.url) as memory:
        task = await memory.create_task("Goal", [Step("a")], facts={"city": "Oslo"})
        claim = await memory.claim("default")
        node.call("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(Unavailable, match="maxmemory"):
            await task.set("n", 1)
        assert "Oslo" in (await task.context(1000)).text and "Oslo" in (await claim.context(1000)).text
        node.call("CONFIG", "SET", "maxmemory", 0)
        given = await task.context(1000)
        assert [seen.text for seen in await task.contexts()] == [given.text]


async def test_contexts_are_right_after_a_restart_from_an_older_snapshot(node):
    async with connect(node.url) as memory, connect(node.url) as other:
        task = await memory.create_task("Goal")
        await task.note("kept note")
        given = [await task.context(1000)]
        node.call("SAVE")
        await task.note("vanished note")
        assert "vanished note" in (await task.context(1000)).text
        node.kill()
        node.start()
        # Another process takes the numbers of the lost note and the lost context.
        await other.task(task.id).note("fresh note")
        given += [await other.task(task.id).context(900), await task.context(1000)]
        assert "kept note" in given[-1].text and "fresh note" in given[-1].text and "vanished" not in given[-1].text
        assert [seen.text for seen in await task.contexts()] == [context.text for context in given]


async def test_search_is_right_after_a_restart_from_an_older_snapshot(node):
    async with connect(node.url) as memory, connect(node.url) as other:
        task = await memory.create_task("Goal")
        node.call("SAVE")
        await task.note("walrus")
        assert len(await task.search("walrus")) == 1
        node.kill()
        node.start()
        await other.task(task.id).note("narwhal")
        assert await task.search("walrus") == []
        assert [hit.text for hit in await task.search("narwhal")] == ["narwhal"]
