"""Promise 11: whatever a step was shown counts as read, for locking and for corrections."""

import re

import pytest
from driving import claimed, crew_of, statuses
from support import running

from workmem_dist import Conflict, NotFound, Retry, Step

pytestmark = pytest.mark.anyio

WAYS = {
    "get": lambda claim: claim.get("stock"),
    "read": lambda claim: claim.read("fact:stock"),
    "facts": lambda claim: claim.read("facts"),
    "index": lambda claim: claim.call_tool("read", {"ref": "index"}),
    "search": lambda claim: claim.search("stock"),
    "context": lambda claim: claim.context(500),
    "pin": lambda claim: claim.context(500, pin=["stock"]),
}


@pytest.mark.parametrize("way", WAYS)
async def test_no_update_is_lost_however_the_fact_was_seen(memory, way):
    task = await memory.create_task("Sell", [Step("a"), Step("b")], facts={"stock": 7100})
    first, second = await claimed(memory), await claimed(memory)
    for claim in first, second:
        await claim.set("stock", int(re.search(r"7\d{3}", str(await WAYS[way](claim)))[0]) - 1)
    await first.complete()
    with pytest.raises(Conflict):
        await second.complete()
    assert await task.get("stock") == 7099


async def test_only_the_page_of_a_list_that_was_read_counts(memory):
    task = await memory.create_task("Look", [Step("a")], facts={f"key{n:03}": n for n in range(300)})
    claim = await claimed(memory)
    assert "key299" not in (await claim.read("facts", budget=50)).text
    await claim.complete()
    assert [(await task.correct(key, -1, dry_run=True)).relied for key in ("key000", "key299")] == [["a"], []]


@pytest.mark.parametrize("change", ["update", "increment", "get first"])
async def test_numbers_that_are_handed_out_are_distinct(memory, change):
    async def agent(claim):
        before = await claim.get("number", 0) if change == "get first" else None
        await (
            claim.increment("number") if change == "increment" else claim.update("number", lambda n: n + 1, default=0)
        )
        return await claim.get("number") if before is None else before + 1

    task = await memory.create_task("Number", [Step(f"s{n}") for n in range(12)])
    async with running(crew_of(agent).work(memory)):
        assert sorted((await task.wait(30)).results.values()) == list(range(1, 13))


async def test_a_running_total_is_shown_only_when_it_is_wanted(memory):
    task = await memory.create_task(
        "Add", [Step("add"), Step("other"), Step("named", "Report the total")], facts={"rate": 47}
    )
    adder = await claimed(memory)
    await adder.increment("total", 100 * await adder.get("rate"))
    await adder.complete()
    for shown in False, True:
        claim = await claimed(memory)
        assert ("4700" in (await claim.context(500, exclude=["rate"])).text) == shown
        await claim.complete()
    assert (await task.correct("rate", 2, dry_run=True)).may_follow == ["named"]


async def test_a_step_relies_on_what_the_notes_of_its_earlier_attempt_rest_on(memory):
    task = await memory.create_task("Quote", [Step("a")], facts={"rate": 7001})
    first = await claimed(memory)
    await first.note(f"quoted {await first.get('rate')}")
    await first.fail(Retry(after=0))
    second = await claimed(memory)
    assert "7001" in (await second.context(500, exclude=["rate"])).text
    await second.complete()
    assert (await task.correct("rate", 7002)).relied == ["a"]
    assert "7001" not in (await (await claimed(memory)).context(500)).text


async def test_a_fact_that_a_context_would_have_shown_reaches_its_step(memory):
    task = await memory.create_task("Ship", [Step("a")])
    claim = await claimed(memory)
    await claim.context(500)
    await claim.complete()
    assert (await task.correct("address", "Oslo")).relied == ["a"]
    assert await statuses(task) == {"a": "ready"}


async def test_a_redo_sees_later_results_only_if_it_was_sent_back_and_asks(memory):
    task = await memory.create_task("Write", [Step("draft"), Step("review", after="draft")], facts={"tone": 1})
    draft = await claimed(memory)
    await draft.complete(await draft.get("tone"))
    await (await claimed(memory)).complete("verdict")
    await task.redo("draft")
    again = await claimed(memory)
    assert await again.search("verdict") == [] and await again.result("review") == "verdict"
    await again.complete(await again.get("tone"))
    await task.correct("tone", 2)
    with pytest.raises(NotFound):
        await (await claimed(memory)).result("review")


async def test_constraints_are_withdrawn_with_their_step_s_other_writes(memory):
    async def agent(claim):
        if claim.step.id == "policy":
            await claim.constrain("Be polite", met=True)
            for number in range(30):
                await claim.constrain(f"Refund {await claim.get('amount')} in part {number}")
        return re.findall(r"(Refund \d+) in", (await claim.context(2000, exclude=["amount"])).text)

    steps = [Step("policy"), Step("act", after="policy")]
    task = await memory.create_task("Refund", steps, facts={"amount": 4900}, constraints=["Be polite"])
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("amount", 49)
        assert (await task.wait(30)).results == dict.fromkeys(["policy", "act"], ["Refund 49"] * 30)
    assert (await task.snapshot()).constraints == {"Be polite": True} | {
        f"Refund 49 in part {n}": False for n in range(30)
    }


@pytest.mark.parametrize("way", ["get", "facts", "search", "context"])
async def test_no_update_is_lost_when_the_fact_was_seen_to_be_absent(memory, way):
    await memory.create_task("Sell", [Step("a"), Step("b")])
    first, second = await claimed(memory), await claimed(memory)
    for claim in first, second:
        await WAYS[way](claim)
        await claim.set("stock", [claim.step.id])
    await first.complete()
    with pytest.raises(Conflict):
        await second.complete()


@pytest.mark.parametrize("way", ["get", "read", "pin"])
async def test_a_fact_that_was_asked_for_guards_an_update(memory, way):
    await memory.create_task("Sell", [Step("a"), Step("b")], facts={"stock": 1})
    first, second = await claimed(memory), await claimed(memory)
    for claim in first, second:
        await WAYS[way](claim)
        await claim.update("stock", lambda stock: stock - 1)
    await first.complete()
    with pytest.raises(Conflict):
        await second.complete()


async def test_an_effect_uses_only_a_number_that_will_land(memory):
    async def agent(claim):
        await claim.set("number", number := await claim.get("number", 0) + 1)
        return [number, await claim.once("send", lambda _: number)]

    task = await memory.create_task("Number", [Step(f"s{n}") for n in range(8)])
    async with running(crew_of(agent).work(memory)):
        assert sorted((await task.wait(30)).results.values()) == [[n, n] for n in range(1, 9)]
