"""A correction never leaves an effect, or an approval, standing on the wrong value unasked."""

import pytest
from driving import claimed, crew_of, ending, statuses
from support import running, until

from workmem_dist import Conflict, EffectUnknown, LeaseLost, PermanentError, Retry, Step

pytestmark = pytest.mark.anyio


@pytest.fixture
async def task(memory):
    return await memory.create_task("Pay", [Step("pay")], facts={"amount": 1}, spend_limit=5000)


async def charge(claim):
    return await claim.once("charge", lambda _: claim.get("amount"))


async def test_an_effect_of_an_attempt_that_is_to_be_retried(memory, task):
    claim = await claimed(memory)
    await charge(claim)
    await claim.fail(Retry(after=60))
    assert (await task.correct("amount", 2)).relied == ["pay"]
    assert await statuses(task) == {"pay": "waiting"}


async def test_an_effect_whose_receipt_the_running_attempt_was_given(memory, task):
    first = await claimed(memory)
    await charge(first)
    await first.release()
    second = await claimed(memory)
    assert await charge(second) == 1
    await task.correct("amount", 2)
    with pytest.raises(Conflict):
        await second.complete()
    assert await statuses(task) == {"pay": "waiting"}


async def test_no_effect_begins_on_a_value_that_is_already_corrected(memory, task):
    claim, calls = await claimed(memory), []
    await claim.get("amount")
    await task.correct("amount", 2)
    with pytest.raises(LeaseLost):
        await claim.once("charge", calls.append)
    assert (calls, await statuses(task)) == ([], {"pay": "ready"})


async def test_resolving_one_effect_does_not_waive_the_question_about_another(memory, task):
    claim = await claimed(memory)
    await charge(claim)
    with pytest.raises(ZeroDivisionError):
        await claim.once("mail", lambda _: 1 / 0)
    await claim.fail(EffectUnknown("mail"))
    await task.resolve("pay", "mail", "sent")
    await task.correct("amount", 2)
    assert await statuses(task) == {"pay": "waiting"}


async def test_an_approval_does_not_outlive_the_value_that_it_was_for(memory, task):
    async def run_until_it_asks():
        claim = await claimed(memory)
        await claim.get("amount")
        with pytest.raises(LeaseLost):
            await claim.ask("Approve?")
            await claim.ask("Which account?")
        return (await task.snapshot()).steps["pay"].question

    await run_until_it_asks()
    await task.answer("pay", True)
    assert await run_until_it_asks() == "Which account?"
    await task.correct("amount", 999)
    assert await run_until_it_asks() == "Approve?"


async def test_a_step_that_parks_inside_a_reservation_settles_it(memory, task):
    claim = await claimed(memory)
    with pytest.raises(LeaseLost):
        async with claim.spend(1000) as spent:
            spent.actual = 10
            await claim.ask("Go on?")
    assert (await task.snapshot()).spent == 10


@pytest.mark.parametrize(("answer", "status", "refunded"), [("yes", "skipped", "paid"), ("no", "succeeded", None)])
async def test_a_step_that_has_acted_is_skipped_only_if_a_person_agrees(memory, answer, status, refunded):
    async def agent(claim):
        if claim.step.id == "check" and not await claim.get("in_stock"):
            raise PermanentError("out of stock")
        if claim.step.id == "charge":
            return await claim.once("charge", lambda _: "paid")
        return (await claim.inputs()).get("charge")

    steps = [Step("check"), Step("charge", after="check"), Step("refund", after="charge", when="failed")]
    task = await memory.create_task("Sell", steps, facts={"in_stock": True})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("in_stock", False)
        await until(task, "step.waiting", "charge")
        await task.answer("charge", answer)
        outcome = await ending(task)
    assert ((await statuses(task))["charge"], outcome.results.get("refund")) == (status, refunded)


@pytest.mark.parametrize(("answer", "status"), [("yes", "skipped"), ("no", "succeeded")])
async def test_a_planner_drops_a_step_that_has_acted_only_if_a_person_agrees(memory, answer, status):
    async def agent(claim):
        if claim.step.id == "plan":
            return await claim.add_steps([Step(name, after="plan") for name in await claim.get("payees")])
        await claim.increment("paid", await claim.once("pay", lambda _: 5))

    task = await memory.create_task("Pay", [Step("plan")], facts={"payees": ["ann", "bob"]})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("payees", ["ann"])
        await until(task, "step.waiting", "bob")
        await task.answer("bob", answer)
        outcome = await task.wait(30)
    assert ((await statuses(task))["bob"], "bob" in outcome.errors) == (status, answer == "yes")
    assert outcome.facts["paid"] == (5 if answer == "yes" else 10)


@pytest.mark.parametrize("overwritten", [None, "bounced"])
async def test_declining_a_redo_gives_back_the_writes_that_were_set_aside(memory, overwritten):
    task = await memory.create_task("Tell", [Step("work"), Step("mail", after="work", when="always")])
    await (await claimed(memory)).fail(PermanentError("down"))
    mail = await claimed(memory)
    await mail.set("mailed", await mail.once("mail", lambda _: "sent"))
    await mail.complete("told")
    if overwritten:
        await task.set("mailed", overwritten)
    await task.redo("work")
    work = await claimed(memory)
    assert await work.get("mailed") == overwritten
    await work.complete()
    await task.answer("mail", "no")
    outcome = await task.wait(30)
    assert (outcome.results["mail"], outcome.facts) == ("told", {"mailed": overwritten or "sent"})
    await task.redo("work")
    assert await (await claimed(memory)).get("mailed") == overwritten


async def test_a_step_that_was_skipped_and_has_acted_since_is_not_skipped_again_unasked(memory):
    task = await memory.create_task("Sell", [Step("ship"), Step("refund", after="ship", when="failed")])
    await (await claimed(memory)).complete()
    await task.redo("ship")
    await (await claimed(memory)).fail(PermanentError("lost"))
    refund = await claimed(memory)
    await refund.once("refund", lambda _: "paid back")
    await task.redo("ship")
    await refund.release()
    await (await claimed(memory)).complete()
    assert (await statuses(task))["refund"] == "waiting"


async def test_two_steps_that_acted_on_each_others_notes_settle_after_a_correction(memory):
    task = await memory.create_task("Tell", [Step("a"), Step("b")], facts={"amount": 1})

    async def run(*claims):
        for claim in claims:
            await claim.get("amount")
            await claim.note(f"finding of {claim.step.id}")
        for claim in claims:
            await claim.search("finding")
            await claim.once("mail", lambda _: "sent")
        for claim in claims:
            await claim.complete()

    await run(await claimed(memory), await claimed(memory))
    await task.correct("amount", 2)
    for _ in range(8):
        if waiting := [step for step, status in (await statuses(task)).items() if status == "waiting"]:
            await task.answer(waiting[0], "yes")
            await run(await claimed(memory))
    assert await statuses(task) == {"a": "succeeded", "b": "succeeded"}
