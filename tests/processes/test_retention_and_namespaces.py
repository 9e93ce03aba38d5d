"""What a task leaves behind, and who can see it."""

import asyncio
import re
from pathlib import Path

import pytest
from redis.asyncio import Redis
from support import until

from rig.fleet import Fleet
from workmem_dist import InvalidValue, NotFound, Step, connect

pytestmark = pytest.mark.anyio


async def traces(url, namespace, text):
    """The namespace's keys that hold `text` in their name or content. The two logs of calls stay."""
    async with Redis.from_url(url, decode_responses=True) as redis:
        readers = {"hash": redis.hgetall, "zset": lambda key: redis.zrange(key, 0, -1), "stream": redis.xrange}
        return [
            key
            async for key in redis.scan_iter(f"workmem:{namespace}:*", count=1000)
            if not key.endswith((":monitor", ":receipts"))
            and (text in key or text in str(await readers[await redis.type(key)](key)))
        ]


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
async def test_after_retention_no_key_of_the_task_remains(memory, fleet, url, namespace, ending):
    await fleet.start()
    steps = [Step(f"s{n}", role="echo", input="x" * 10**n) for n in range(7)]
    if ending != "succeeded":
        steps.append(Step("hang", role="hang", input=1, retries=0, timeout=0.1 if ending == "failed" else 60))
    task = await memory.create_task(
        "Vanish", steps, id="short-lived", facts={"a": 1}, constraints=["Be brief"], retention=0.2, keep_open=True
    )
    await until(task, "step.succeeded", count=7)
    assert await traces(url, namespace, task.id)
    await (task.cancel() if ending == "cancelled" else task.finish())
    await until(memory, f"task.{ending}")
    await until(memory, "task.deleted")
    assert await traces(url, namespace, task.id) == []
    assert await memory.tasks() == []
    with pytest.raises(NotFound):
        await task.snapshot()


async def test_namespaces_with_a_common_start_are_kept_apart(url):
    folder = Path(__file__).parent
    async with (
        connect(url, namespace="acme") as acme,
        connect(url, namespace="acme-corp") as corp,
        Fleet(url, "acme", "process_crew:crew", folder) as fleet,
    ):
        await fleet.start()
        theirs = await corp.create_task("Theirs", [Step("s", role="echo", input="corp")], id="job")
        ours = await acme.create_task("Ours", [Step("s", role="echo", input="invoice", promote=True)], id="job")
        assert (await ours.wait(30)).results == {"s": "invoice"}
        assert [task.goal for task in await acme.tasks()] == ["Ours"]
        assert await acme.recall("invoice") and not await corp.recall("invoice")
        await ours.delete()

        snapshot = await theirs.snapshot()
        assert (snapshot.steps["s"].status, snapshot.steps["s"].attempts, snapshot.facts) == ("ready", 0, {})
        assert {event.type async for event in corp.events(follow=False)} <= {"task.created", "step.ready"}


@pytest.mark.parametrize("name", ["acme:x", "acme*", "{acme}"])
async def test_a_namespace_that_could_reach_into_another_is_refused_by_name(url, name):
    with pytest.raises(InvalidValue, match=re.escape(name)):
        async with connect(url, namespace=name):
            pass


async def test_ids_with_braces_and_colons_are_kept_apart(memory, fleet):
    await fleet.start()
    ids = ["a", "a:b", "a:", ":a", "a:steps", "{a}", "{}", "}{", "a{0}:b", "a*"]
    tasks = [
        await memory.create_task(id, [Step(step, role="echo", input=[id, step]) for step in ids], id=id) for id in ids
    ]
    await asyncio.gather(*(task.wait(30) for task in tasks))
    for number, task in enumerate(tasks):
        outcome = await memory.task(task.id).wait(30)
        assert outcome.results == {step: [task.id, step] for step in ids}
        assert sorted(outcome.facts["seen"]) == sorted(ids)
        await task.delete()
        assert {summary.id for summary in await memory.tasks()} == set(ids[number + 1 :])
