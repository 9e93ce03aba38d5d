"""What reaches long-term memory, and who can recall it."""

import pytest
from driving import claimed, echo, ending, run
from support import running

from workmem_dist import Conflict, Coordinator, InvalidValue, Step, connect

pytestmark = pytest.mark.anyio


async def learn(claim):
    await claim.set("terms", "vendor pays late", promote=True)
    await claim.set("scratch", "vendor scratch")
    return f"vendor {await echo(claim)}"


async def test_only_what_is_marked_is_promoted_and_it_outlives_the_task(memory):
    task, _ = await run(memory, learn, [Step("plain"), Step("marked", promote=True, after=["plain"])])
    await task.delete()
    records = await memory.recall("vendor")
    assert {record.key: record.value for record in records} == {"terms": "vendor pays late", "marked": "vendor marked"}
    assert [(record.task_id, record.step_id, record.goal) for record in records] == [(task.id, "marked", "A goal")] * 2


@pytest.mark.parametrize("end", ["fail", "cancel"])
async def test_a_task_that_does_not_succeed_promotes_nothing(memory, end):
    task = await memory.create_task("Goal", [Step("a", promote=True), Step("b", retries=0)])
    first, second = await claimed(memory), await claimed(memory)
    await first.complete(await learn(first))
    async with running(Coordinator(memory).run()):
        await (task.cancel() if end == "cancel" else second.fail("it broke"))
        assert (await ending(task)).status != "succeeded"
    assert await memory.recall("vendor") == []


async def test_a_task_succeeds_only_once_its_records_are_stored(memory):
    task = await memory.create_task("Goal")
    await task.set("late", ["vendor one"], promote=True)
    await task.append("late", "vendor two")
    await task.set("withdrawn", "vendor", promote=True)
    await task.unset("withdrawn")
    await task.finish()
    with pytest.raises(TimeoutError, match=r"promoting.*no coordinator"):
        await task.wait(timeout=0)
    assert await memory.recall("vendor") == []
    async with running(Coordinator(memory).run(), Coordinator(memory).run()):
        await task.wait(timeout=30)
        assert [record.value for record in await memory.recall("vendor")] == [["vendor one", "vendor two"]]
    with pytest.raises(Conflict, match="ended"):
        await task.set("later", "vendor", promote=True)


async def test_more_records_than_one_batch_all_arrive(memory):
    await run(memory, learn, [Step(f"s{n}", promote=True) for n in range(60)])
    assert len(await memory.recall("vendor", limit=100)) == 61
    assert len(await memory.recall("vendor")) == 5


async def test_records_accumulate_and_a_later_task_recalls_them(memory):
    async def conclude(claim):
        return f"vendor {claim.task_id}"

    async def agent(claim):
        return [record.task_id for record in await claim.recall("vendor")]

    for id in ("first", "second"):
        await run(memory, conclude, [Step("verdict", promote=True)], id=id)
    assert sorted((await run(memory, agent, [Step("a")]))[1].results["a"]) == ["first", "second"]


async def test_scopes_and_namespaces_do_not_see_each_other(memory, url, namespace):
    await run(memory, learn, [Step("a")], scope="alice")
    assert [record.scope for record in await memory.recall("vendor", scope="alice")] == ["alice"]
    assert await memory.recall("vendor") == []
    bobs = await memory.create_task("Goal", scope="bob")
    assert await bobs.recall("vendor") == []
    with pytest.raises(InvalidValue, match="'alice'"):
        await bobs.recall("vendor", scope="alice")
    async with connect(url, namespace=f"{namespace}-corp") as other:
        assert await other.recall("vendor", scope="alice") == []
