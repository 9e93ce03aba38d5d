"""The monitor stream as a contract: what the docs list, what any client can read, and gaps."""

import json
import re
import subprocess

import pytest
from redis.asyncio import Redis
from stream_contract import FIELDS, STATUS_AFTER
from support import ROOT

from workmem_dist import Step
from workmem_dist.monitor.replay import STEP_STATUS_AFTER, TASK_STATUS_AFTER

pytestmark = pytest.mark.anyio


@pytest.fixture
async def trim(real_url, namespace):
    async with Redis.from_url(real_url) as redis:
        yield lambda length: redis.xtrim(f"workmem:{namespace}:{{0}}:monitor", length, approximate=False)


async def since(memory, after):
    return [event async for event in memory.events(after, follow=False)]


def test_the_docs_list_every_type_that_a_script_names():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "workmem_dist/store/lua").rglob("*.lua"))
    named = set(re.findall(r"'((?:task|step|fact|note|effect|spend)\.[a-z_]+)'", source))
    assert len(named) > 25 and named <= FIELDS.keys()
    assert STATUS_AFTER == STEP_STATUS_AFTER | TASK_STATUS_AFTER


async def test_redis_cli_and_a_consumer_group_are_enough(memory, real_url, namespace):
    def cli(*command):
        return json.loads(subprocess.check_output(["redis-cli", "-u", real_url, "-2", "--json", *command]))

    key = f"workmem:{namespace}:{{0}}:monitor"
    cli("XGROUP", "CREATE", key, "alerts", "$", "MKSTREAM")
    await memory.create_task("Goal", [Step("a")], id="t")
    ((_, entries),) = cli("XREADGROUP", "GROUP", "alerts", "reader-1", "STREAMS", key, ">")
    assert [fields for _, fields in entries] == [
        ["type", "task.created", "task", "t", "steps", "1"],
        ["type", "step.ready", "task", "t", "step", "a"],
    ]
    handle = cli("HGET", f"workmem:{namespace}:{{0}}:tasks", "t")
    assert cli("XLEN", f"workmem:{namespace}:{{0}}:task:{handle}:events") == 2


async def test_a_cursor_that_trimming_has_passed_gives_one_gap(memory, trim):
    await memory.create_task("Goal", [Step(f"s{n}") for n in range(9)])
    events = await since(memory, None)
    await trim(3)
    gap, *rest = await since(memory, events[2].id)
    assert (gap.type, gap.task_id, gap.data) == ("stream.gap", "", {"partition": "0"})
    assert rest == events[-3:] == await since(memory, gap.id)
    assert (await since(memory, "0"))[0].type == "stream.gap"


async def test_there_is_no_gap_where_nothing_was_missed(memory, trim):
    await memory.create_task("Goal", [Step(f"s{n}") for n in range(9)])
    events = await since(memory, None)
    assert await since(memory, "0") == events
    await trim(3)
    assert await since(memory, None) == events[-3:]
    assert await since(memory, events[-3].id) == events[-2:]
    assert await since(memory, events[-1].id) == []


async def test_a_reader_that_is_overtaken_is_told(memory, trim):
    await memory.create_task("First")
    events = memory.events()
    await anext(events)
    await memory.create_task("Second", [Step("a"), Step("b")])
    await trim(1)
    assert [((event := await anext(events)).type, event.step_id) for _ in range(2)] == [
        ("stream.gap", None),
        ("step.ready", "b"),
    ]


async def test_a_stream_that_the_server_lost_gives_one_gap(memory, real_url, namespace):
    await memory.create_task("First")
    (event,) = await since(memory, None)
    async with Redis.from_url(real_url) as redis:
        await redis.delete(f"workmem:{namespace}:{{0}}:monitor")
    (gap,) = await since(memory, event.id)
    assert (gap.type, await since(memory, gap.id)) == ("stream.gap", [])
    await memory.create_task("Second")
    assert [event.type for event in await since(memory, event.id)] == ["stream.gap", "task.created"]
