"""`claim.once`, `task.resolve`, and the redo of a step that has acted."""

import asyncio
from contextlib import suppress

import pytest
from driving import claimed, crew_of, ending, history, run, statuses
from support import running, until

from workmem_dist import Conflict, EffectUnknown, InvalidValue, LeaseLost, PermanentError, Retry, Step, WorkmemError

pytestmark = pytest.mark.anyio


class Effect:
    """Keeps the key of each call. It raises `errors` first, one a call, then returns the number of calls."""

    def __init__(self, *errors):
        self.keys, self.errors = [], list(errors)

    def __call__(self, key):
        self.keys.append(key)
        if self.errors:
            raise self.errors.pop(0)
        return len(self.keys)


def acting(effect, **options):
    async def agent(claim):
        return await claim.once("charge", effect, **options)

    return agent


async def test_a_retry_gets_the_receipt_without_calling_again(memory):
    effect = Effect()

    async def agent(claim):
        async def call(key):
            effect(key)

        receipts = [await claim.once("charge", effect), await claim.once("mail", call)]
        if claim.attempt == 1:
            raise Retry(after=0)
        return receipts

    task, outcome = await run(memory, agent, [Step("a")])
    assert (outcome.results, len(effect.keys)) == ({"a": [1, None]}, 2)
    seen = [event.type for event in await history(task) if event.type.startswith("effect.")]
    assert seen == ["effect.started", "effect.recorded"] * 2


async def test_each_task_step_and_key_has_its_own_idempotency_key(memory):
    effect = Effect()

    def agent(claim):
        return [claim.once(key, effect) for key in ("c", "b:c", "c")]

    for _ in range(2):
        task, outcome = await run(memory, agent, [Step("a"), Step("a:b")], id="same")
        assert all(first == third != second for first, second, third in outcome.results.values())
        await task.delete()
    assert len(set(effect.keys)) == len(effect.keys) == 8


async def test_two_calls_at_once_with_one_key_act_once(memory):
    effect = Effect()
    await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    outcomes = await asyncio.gather(*(claim.once("charge", effect) for _ in range(2)), return_exceptions=True)
    assert len(effect.keys) == 1
    assert 1 in outcomes


async def test_an_effect_that_raised_is_unknown_and_uses_no_more_retries(memory):
    effect = Effect(TimeoutError("no reply"))
    task, outcome = await run(memory, acting(effect), [Step("a", retries=5)])
    assert "EffectUnknown" in outcome.errors["a"]
    assert "charge" in outcome.errors["a"]
    assert (len(effect.keys), (await task.snapshot()).steps["a"].attempts) == (1, 2)


async def test_an_idempotent_effect_is_called_again_with_the_same_key(memory):
    effect = Effect(TimeoutError("no reply"))
    _, outcome = await run(memory, acting(effect, idempotent=True), [Step("a")])
    assert outcome.results == {"a": 2}
    assert effect.keys[0] == effect.keys[1]


@pytest.mark.parametrize("error", [Retry(after=0), PermanentError("declined")], ids=["Retry", "PermanentError"])
async def test_an_effect_can_declare_that_nothing_happened(memory, error):
    effect = Effect(error)
    await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    with pytest.raises(type(error)):
        await claim.once("charge", effect)
    assert await claim.once("charge", effect) == 2


async def test_a_result_that_cannot_be_stored_does_not_repeat_the_effect(memory):
    await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    with pytest.raises(InvalidValue):
        await claim.once("charge", lambda key: object())
    with pytest.raises(EffectUnknown):
        await claim.once("charge", Effect())


async def test_a_claim_that_lost_its_step_starts_no_effect(memory):
    effect = Effect()
    task = await memory.create_task("Goal", [Step("a")])
    claim = await claimed(memory)
    await task.cancel()
    with pytest.raises(LeaseLost):
        await claim.once("charge", effect)
    assert effect.keys == []


@pytest.mark.parametrize(("truth", "result"), [({"result": "looked up"}, "looked up"), ({"happened": False}, 2)])
async def test_resolve_then_redo_restarts_the_step_without_a_question(memory, truth, result):
    agent = acting(Effect(TimeoutError("no reply")))
    task, _ = await run(memory, agent, [Step("a", retries=0), Step("b", after=["a"], role="other")])
    await task.resolve("a", "charge", **truth)
    await task.redo("a")
    claim = await claimed(memory)
    await claim.complete(await agent(claim))
    assert await (await claimed(memory, "other")).inputs() == {"a": result}
    assert "effect.resolved" in [event.type for event in await history(task)]


async def test_resolve_refuses_an_effect_that_never_started(memory):
    task, _ = await run(memory, acting(Effect()), [Step("a")])
    with pytest.raises(WorkmemError, match="typo"):
        await task.resolve("a", "typo", 1)


@pytest.mark.parametrize(
    ("answer", "result", "calls"),
    [(True, [2, 1], 1), ("yes", [2, 1], 1), ("again", [2, 2], 2), (False, [1, 1], 1), ("no", [1, 1], 1)],
)
async def test_the_redo_of_a_step_that_acted_asks_first(memory, answer, result, calls):
    effect, runs = Effect(), []

    async def agent(claim):
        runs.append(claim.attempt)
        return [len(runs), await claim.once("charge", effect)]

    task, _ = await run(memory, agent, [Step("a")])
    await task.redo("a")
    assert await statuses(task) == {"a": "waiting"}
    assert "charge" in (await task.snapshot()).steps["a"].question
    with pytest.raises(WorkmemError):
        await task.answer("a", "perhaps")
    await task.answer("a", answer)
    async with running(crew_of(agent).work(memory)):
        assert (await task.wait(30)).results == {"a": result}
    assert len(set(effect.keys)) == len(effect.keys) == calls


async def test_resolve_cannot_wipe_a_receipt(memory):
    task, _ = await run(memory, acting(Effect()), [Step("a")])
    with pytest.raises(Conflict):
        await task.resolve("a", "charge", happened=False)


async def test_a_resolved_receipt_spares_only_the_next_redo_its_question(memory):
    agent = acting(Effect(TimeoutError("no reply")))
    task, _ = await run(memory, agent, [Step("a", retries=0)])
    await task.resolve("a", "charge", 1)
    await task.redo("a")
    claim = await claimed(memory)
    await claim.complete(await agent(claim))
    await task.redo("a")
    assert await statuses(task) == {"a": "waiting"}


async def test_a_step_that_acted_asks_when_a_correction_overtakes_it(memory):
    task = await memory.create_task("Goal", [Step("a")], facts={"amount": 5})
    claim = await claimed(memory)
    amount = await claim.get("amount")
    await claim.once("charge", lambda key: amount)
    await task.correct("amount", 6)
    with suppress(WorkmemError):
        await claim.complete(amount)
    assert await statuses(task) == {"a": "waiting"}


async def test_no_to_a_redo_leaves_the_dependants_alone(memory):
    effect = Effect()
    task, before = await run(memory, acting(effect), [Step("a"), Step("b", after=["a"])])
    await task.redo("a")
    await until(task, "step.waiting", "a")
    await task.answer("a", "no")
    assert await task.wait(30) == before


async def test_a_correction_asks_before_redoing_a_step_that_acted(memory):
    async def agent(claim):
        amount = await claim.get("amount")
        return await claim.once("charge", lambda key: amount)

    task, _ = await run(memory, agent, [Step("a")], facts={"amount": 5})
    await task.correct("amount", 6)
    assert await statuses(task) == {"a": "waiting"}


async def test_an_idempotent_receipt_is_kept_for_a_redo_only_if_a_person_agrees(memory):
    effect = Effect()
    agent = acting(effect, idempotent=True)
    task, _ = await run(memory, agent, [Step("a")])
    await task.redo("a")
    assert (await task.snapshot()).steps["a"].status == "waiting"
    await task.answer("a", "yes")
    async with running(crew_of(agent).work(memory)):
        assert (await ending(task)).status == "succeeded"
    assert len(set(effect.keys)) == 1
