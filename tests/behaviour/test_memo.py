"""Finished work is not paid for twice, and is never reused for other inputs."""

import asyncio
import gc

import pytest
from driving import claimed, crew_of, statuses
from support import running, until

from workmem_dist import Conflict, Coordinator, InvalidValue, LeaseLost, Retry, Step

pytestmark = pytest.mark.anyio


@pytest.fixture
async def task(memory):
    return await memory.create_task("Quote", [Step("quote", retries=5)], facts={"size": 1, "other": 1})


class Work:
    def __init__(self):
        self.calls = []

    async def __call__(self, claim, key, fn=None):
        async def run():
            self.calls.append(key)
            return await fn() if fn else key

        return await claim.memo(key, run)


@pytest.fixture
def work():
    return Work()


async def test_a_later_attempt_gets_the_result_and_every_staged_change_once(memory, task, work):
    async def everything():
        await claim.set("a", 1, promote=True)
        await claim.unset("other")
        await claim.increment("count", 2)
        await work(claim, "inner", lambda: claim.append("items", "x"))
        await claim.update("size", lambda size: size * 10)
        await claim.constrain("Be brief")
        await claim.add_steps(Step(name, after="quote", input={"n": [1]}, retries=0) for name in ["next"])
        await claim.note("thinking")
        return {"text": "long " * 9000}

    for _ in range(3):
        claim = await claimed(memory)
        assert await work(claim, "all", everything) == await work(claim, "all") == {"text": "long " * 9000}
        await (claim.complete() if claim.attempt == 3 else claim.release())
    snapshot = await task.snapshot()
    assert (work.calls, snapshot.facts) == (["all", "inner"], {"a": 1, "count": 2, "items": ["x"], "size": 10})
    assert snapshot.constraints == {"Be brief": False}
    assert (await claimed(memory)).step == Step("next", after="quote", input={"n": [1]}, retries=0)
    assert [event.type async for event in task.events(follow=False)].count("note.added") == 1


async def test_an_error_inside_records_nothing_and_one_outside_drops_the_last(memory, task, work):
    async def refused():
        raise OSError("429")

    claim = await claimed(memory)
    await work(claim, "a"), await work(claim, "b")
    with pytest.raises(OSError) as raised:
        await work(claim, "c", refused)
    retry = Retry(0)
    retry.__cause__ = raised.value
    await claim.fail(retry)
    for _ in range(2):
        claim = await claimed(memory)
        await work(claim, "a"), await work(claim, "b"), await work(claim, "c")
        await claim.fail(Retry(0))
    assert work.calls == ["a", "b", "c", "c", "c"]


async def test_a_conflict_drops_the_memos_from_the_stale_read_on(memory, task, work):
    async def attempt():
        claim = await claimed(memory)
        await work(claim, "before", lambda: claim.get("other"))
        size = await work(claim, "reads", lambda: claim.get("size"))
        await work(claim, "after")
        await claim.set("size", size + 1)
        return claim

    await (await attempt()).release()
    await task.set("size", 10)
    await task.set("other", 10)
    with pytest.raises(Conflict):
        await (await attempt()).complete()
    await (await attempt()).complete()
    assert (work.calls, await task.get("size")) == (["before", "reads", "after", "reads", "after"], 11)


async def test_a_memo_is_not_reused_after_get_gave_another_value(memory, task, work):
    for size in 1, 1, 2, 2:
        await task.set("size", size)
        claim = await claimed(memory)
        await work(claim, "first")
        given = await claim.get("size")
        assert await work(claim, "price", lambda given=given: asyncio.sleep(0, given * 5)) == size * 5
        await claim.release()
    assert work.calls == ["first", "price", "price"]


async def test_an_update_inside_is_not_replayed_over_a_newer_value(memory, task, work):
    claim = await claimed(memory)
    await work(claim, "double", lambda: claim.update("size", lambda size: size * 2))
    await claim.release()
    await task.set("size", 4)
    claim = await claimed(memory)
    await work(claim, "double", lambda: claim.update("size", lambda size: size * 2))
    await claim.complete()
    assert await task.get("size") == 8


@pytest.mark.parametrize("finished", [False, True])
async def test_a_correction_finds_a_read_that_only_an_earlier_attempt_made(memory, task, work, finished):
    claim = await claimed(memory)
    await work(claim, "reads", lambda: claim.get("size"))
    await claim.release()
    if finished:
        claim = await claimed(memory)
        await claim.complete(await work(claim, "reads"))
    await task.correct("size", 7)
    claim = await claimed(memory)
    assert await work(claim, "reads", lambda: claim.get("size")) == 7


async def test_a_redo_drops_every_memo(memory, task, work):
    for _ in range(2):
        claim = await claimed(memory)
        await claim.complete(await work(claim, "a"))
        await task.redo("quote")
    assert work.calls == ["a", "a"]


async def test_a_question_inside_a_replayed_memo_does_not_answer_the_next(memory, task, work):
    async def agent(claim):
        return [await work(claim, key, lambda: claim.ask("Go?")) for key in "ab"]

    async with running(crew_of(agent).work(memory)):
        waits = (event async for event in task.events() if event.type == "step.waiting")
        for answer in "yes", "no":
            await anext(waits)
            await task.answer("quote", answer)
        await waits.aclose()
        assert (await task.wait(30)).results == {"quote": ["yes", "no"]}


async def test_a_step_parks_only_once_its_memos_are_recorded(memory, task, work):
    async def agent(claim):
        asked = asyncio.Event()

        async def ask():
            asked.set()
            return await claim.ask("Go?")

        async def slow():
            await asked.wait()
            return await claim.get("size")

        return await asyncio.gather(work(claim, "slow", slow), work(claim, "ask", ask))

    async with running(crew_of(agent).work(memory)):
        await until(task, "step.waiting", "quote")
        await task.answer("quote", "yes")
        assert (await task.wait(30)).results == {"quote": [1, "yes"]}
    assert sorted(work.calls) == ["ask", "ask", "slow"]


async def test_a_plain_handlers_memo_keeps_its_writes(memory, task):
    calls = []

    def agent(claim):
        number = claim.memo("n", lambda: calls.append(claim.increment("count")) or 5, type=float)
        claim.memo("last", lambda: None)
        if claim.attempt == 1:
            raise Retry(0)
        return number

    async with running(crew_of(agent).work(memory)):
        outcome = await task.wait(30)
    assert (len(calls), outcome.facts["count"], repr(outcome.results["quote"])) == (1, 1, "5.0")


async def test_bad_input_and_a_lost_step_record_nothing(memory, task):
    claim = await claimed(memory)
    with pytest.raises(InvalidValue, match="function"):
        await claim.memo("a", 5)
    with pytest.raises(InvalidValue, match="memo 'a'"):
        await claim.memo("a", object)
    with pytest.raises(LeaseLost):
        await claim.memo("a", task.cancel)
    assert (await statuses(task))["quote"] == "cancelled"


async def test_a_memo_used_inside_another_and_then_again_stages_its_changes_once(memory, task, work):
    for _ in range(2):
        claim = await claimed(memory)

        def inner(claim=claim):
            return work(claim, "inner", lambda: claim.increment("count"))

        await work(claim, "outer", inner), await inner()
        await (claim.complete() if claim.attempt == 2 else claim.release())
    assert (work.calls, await task.get("count")) == (["outer", "inner"], 1)


async def test_an_error_early_in_a_replay_costs_only_the_last_memo(memory, task, work):
    for keys in "abcd", "a", "abcd":
        claim = await claimed(memory)
        for key in keys:
            await work(claim, key)
        await (claim.fail(Retry(0)) if keys == "a" else claim.release())
    assert work.calls == [*"abcdd"]


async def test_a_memo_does_not_get_the_answer_that_another_was_given(memory, task, work):
    for key in "a", "b":
        claim = await claimed(memory)
        with pytest.raises(LeaseLost, match="waits for an answer"):
            await work(claim, key, lambda claim=claim: claim.ask("Go?"))
        await task.answer("quote", key)
    claim = await claimed(memory)
    assert [await work(claim, key, lambda: claim.ask("Go?")) for key in "ba"] == ["b", "a"]


@pytest.mark.parametrize("replayed", [False, True])
async def test_an_effect_rests_for_good_on_what_a_memo_read(memory, task, work, replayed):
    claim = await claimed(memory)
    await work(claim, "reads", lambda: claim.get("size"))
    if replayed:
        await claim.release()
        claim = await claimed(memory)
        await work(claim, "reads")
    await claim.note(f"other is {await claim.get('other')}")
    await claim.complete(await claim.once("pay", lambda _: "paid"))
    await task.correct("other", 2)
    await task.answer("quote", True)
    await (await claimed(memory)).complete()
    await task.correct("size", 7)
    assert (await statuses(task))["quote"] == "waiting"


@pytest.mark.parametrize("while_running", [False, True])
async def test_a_correction_keeps_the_memos_before_the_wrong_read_with_their_notes(memory, task, work, while_running):
    async def look(key):
        await claim.increment("looks")
        return await claim.note(f"{key} is {await claim.get(key)}")

    async def attempt():
        return [await work(claim, key, lambda key=key: look(key)) for key in ("other", "size", "absent")]

    for size in 7, 8:
        claim = await claimed(memory)
        await attempt()
        if while_running:
            await task.correct("size", size)
            with pytest.raises(Conflict):
                await claim.complete()
        else:
            await claim.release()
            await task.correct("size", size)
    claim = await claimed(memory)
    first, *_ = await attempt()
    text = (await claim.context(2000)).text
    assert [text.count(note) for note in ("other is 1", "size is 1", "size is 7", "size is 8")] == [1, 0, 0, 1]
    assert (await claim.read(first)).text == "other is 1"
    await claim.complete()
    assert (work.calls, await task.get("looks")) == (["other", *["size", "absent"] * 3], 3)
    await task.correct("other", 2)
    assert (await statuses(task))["quote"] == "ready"


async def test_a_correction_keeps_no_memo_that_followed_an_answer_or_an_old_input(memory, work):
    task = await memory.create_task("Goal", [Step("a"), Step("b", after="a")], facts={"size": 1})
    await (await claimed(memory)).complete(1)

    async def attempt():
        claim = await claimed(memory)
        await work(claim, "early")
        with pytest.raises(LeaseLost):
            await claim.ask("Go?")
        await task.answer("b", True)
        claim = await claimed(memory)
        await work(claim, "late"), await work(claim, "reads", lambda: claim.get("size"))
        await claim.release()

    await attempt()
    await task.correct("size", 2)
    await attempt()
    await task.redo("a")
    await task.correct("size", 3)
    await (await claimed(memory)).complete(2)
    await attempt()
    assert work.calls == ["early", "late", "reads", "late", "reads", "early", "late", "reads"]


@pytest.mark.heavy
async def test_a_step_that_gets_further_each_time_outlasts_more_than_five_workers(memory, task, work):
    async with running(Coordinator(memory).run()):
        for losses in range(1, 7):
            await work(await claimed(memory, lease=0.2), f"turn {losses}")
            gc.collect()  # Nobody keeps the claim, so its lease runs out.
            await until(task, "step.lost", count=losses)
    assert (await statuses(task))["quote"] == "ready"


@pytest.mark.parametrize("next_is", ["memo", "spend"])
async def test_no_more_is_paid_for_once_a_read_is_corrected(memory, task, work, next_is):
    async def pay():
        async with claim.spend(100):
            work.calls.append("paid")

    claim = await claimed(memory)
    await work(claim, "early"), await work(claim, "reads", lambda: claim.get("size"))
    await work(claim, "in flight", lambda: asyncio.sleep(0) if next_is == "spend" else correct(task))
    await correct(task)
    with pytest.raises(LeaseLost, match="has changed"):
        await (work(claim, "next") if next_is == "memo" else pay())
    claim = await claimed(memory)
    assert [await work(claim, "early"), await work(claim, "reads", lambda: claim.get("size"))] == ["early", 7]
    assert (work.calls, (await task.snapshot()).spent) == (["early", "reads", "in flight", "reads"], 0)


async def correct(task):
    await task.correct("size", 7)


async def test_a_correction_does_not_cut_an_effect_short(memory, task, work):
    async def send(_):
        await correct(task)
        await work(claim, "draft")
        async with claim.spend(100):
            return await work(claim, "polish")

    claim = await claimed(memory)
    await claim.get("size")
    assert await claim.once("mail", send) == "polish"
    with pytest.raises(LeaseLost, match="has changed"):
        await work(claim, "next")
    assert (await statuses(task))["quote"] == "waiting"


async def test_a_question_inside_a_finished_effect_does_not_answer_the_next(memory, task):
    async def attempt():
        claim = await claimed(memory)
        return [await claim.once("pay", lambda _: claim.ask("Go?"), idempotent=True), await claim.ask("Go?")]

    for answer in "yes", "no":
        with pytest.raises(LeaseLost, match="waits for an answer"):
            await attempt()
        await task.answer("quote", answer)
    assert await attempt() == ["yes", "no"]
