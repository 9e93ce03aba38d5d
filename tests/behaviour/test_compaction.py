"""Finished steps are folded into digests, and nothing is destroyed."""

import asyncio
import threading

import pytest
from driving import claimed, crew_of, echo, history, whole
from support import running, until

from workmem_dist import Coordinator, PermanentError, Step
from workmem_dist.coordinator import summaries
from workmem_dist.coordinator.compaction import compact

pytestmark = pytest.mark.anyio


async def first_digest(memory, steps, summarize=None):
    task = await memory.create_task("Goal", steps, keep_open=True)
    async with running(crew_of(echo, summarize=summarize).work(memory, concurrency=1)):
        ref = (await until(task, "task.compacted")).data["ref"]
    return task, await whole(task, ref)


def refs_in(digest):
    return [line for line in digest.splitlines() if line.startswith(("result:", "error:"))]


async def test_every_folded_step_can_be_read_back(memory):
    steps = [Step("bad", input="fail", allow_failure=True), *(Step(f"s{n}") for n in range(70))]
    task, digest = await first_digest(memory, steps)
    failed, *succeeded = refs_in(digest)
    assert "it broke" in await whole(task, failed) and succeeded
    for ref in succeeded:
        id = ref.removeprefix("result:")
        assert await whole(task, ref) == await task.result(id) == id


async def test_a_step_that_an_unfinished_one_needs_is_not_folded(memory):
    steps = [Step(f"s{n}") for n in range(80)]
    _, digest = await first_digest(memory, [*steps, Step("later", role="absent", after=["s0", "s2"])])
    assert {"result:s0", "result:s1", "result:s2"} & set(refs_in(digest)) == {"result:s1"}


async def summarize_async(text):
    return "all went well"


@pytest.mark.parametrize("summarize", [lambda text: "all went well", summarize_async], ids=["plain", "async"])
async def test_summarize_writes_the_digest(memory, summarize):
    _, digest = await first_digest(memory, [Step(f"s{n}") for n in range(70)], summarize)
    assert "all went well" in digest


BROKEN = {
    "raises": lambda text: 1 / 0,
    "no-text": lambda text: None,
    "blank": lambda text: " \n",
    "longer": lambda text: text + "!",
}


@pytest.mark.parametrize("summarize", BROKEN.values(), ids=BROKEN)
async def test_a_broken_summarize_is_logged_and_stops_nothing(memory, summarize, caplog):
    _, digest = await first_digest(memory, [Step(f"s{n}") for n in range(70)], summarize)
    assert digest.startswith("32 steps (s0..s31): 32 succeeded.") and "summarize" in caplog.text


async def test_digests_of_digests_lead_to_every_folded_step_once(memory):
    task = await memory.create_task("Goal", [Step(f"s{n}") for n in range(300)], keep_open=True)
    async with running(crew_of(echo).work(memory), crew_of(echo).work(memory)):
        await until(task, "task.compacted", count=8)
    folds = [event.data for event in await history(task) if event.type == "task.compacted"]
    top = (await whole(task, "digest:9")).splitlines()
    assert [line for line in top if line.startswith("digest:")] == [fold["ref"] for fold in folds]
    refs = [ref for fold in folds for ref in refs_in(await whole(task, fold["ref"]))]
    assert top[0].startswith("256 steps (s0..") and "256 succeeded" in top[0]
    assert len(refs) == len(set(refs)) == sum(int(fold["steps"]) for fold in folds)


async def finished(memory, count, *more, result=lambda n: n):
    """An open task whose first `count` steps ended in order, with no coordinator running."""
    steps = [Step(f"s{n}", "Check one invoice", priority=-n, allow_failure=True) for n in range(count)]
    task = await memory.create_task("Reconcile", [*steps, *more], keep_open=True)
    for n in range(count):
        claim, value = await claimed(memory), result(n)
        await (claim.fail(value) if isinstance(value, Exception) else claim.complete(value))
    return task


async def folded(memory, task, summarize=None, count=1):
    async with running(Coordinator(memory, summarize=summarize).run()):
        await until(task, "task.compacted", count=count)
    return [(await whole(task, f"digest:{n + 1}")).splitlines()[0] for n in range(count)]


def invoice(n):
    if n == 5:
        return PermanentError("ledger offline")
    return {"invoice": f"INV-{n}", "ok": n not in (7, 19), "total": 100 + n} | (
        {"memo": "paid twice"} if n == 7 else {}
    )


async def test_the_default_digest_tells_what_is_usual_and_what_stands_out(memory):
    assert await folded(memory, await finished(memory, 64, result=invoice)) == [
        "32 steps (s0..s31): 31 succeeded, 1 failed. s5 failed (PermanentError: ledger offline). "
        'ok: mostly true, but false in s7, s19. memo: "paid twice" in s7. invoice: all like "INV-0". total: 100 to 131.'
    ]


async def test_the_default_digest_is_one_short_line_whatever_the_results(memory):
    odd = [None, 10**5000, "x\n" * 20_000, {"": {"a\nb": [1]}}, {f"k{n}": "长" * 99 for n in range(99)}, [], {}, 1e300]
    task = await finished(memory, 64, result=lambda n: odd[n % len(odd)])
    (text,) = await folded(memory, task)
    assert len(text) <= 360 and (await whole(task, "digest:1")).count("\n") == 32


async def test_summarize_gets_instructions_and_a_bounded_view_of_each_step(memory):
    prompts = []
    task = await finished(memory, 64, result=lambda n: f"start{n} " + "long " * 2000)
    await folded(memory, task, lambda text: prompts.append(text) or "fine")
    (prompt,) = prompts
    assert prompt.startswith("Sum up") and "Goal: Reconcile" in prompt and len(prompt) < 18_000
    assert all(f"s{n} (Check one invoice) succeeded: start{n} " in prompt for n in range(32))


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_summarize_that_always_hangs_is_soon_left_alone(memory, kind, monkeypatch):
    monkeypatch.setattr(summaries, "SUMMARY_SECONDS", 0.2)
    monkeypatch.setattr(summaries, "SECOND_CHANCE_SECONDS", 0.2)
    calls, release = [], threading.Event()

    def hang(text):
        calls.append(text)
        return release.wait() if kind == "plain" else asyncio.sleep(3600)

    try:
        texts = await folded(memory, await finished(memory, 160), hang, count=4)
    finally:
        release.set()
    assert len(calls) == 2 and all("32 succeeded" in text for text in texts)


async def test_one_failure_of_summarize_costs_one_digest(memory):
    replies = iter(["", "second"])
    first, second = await folded(memory, await finished(memory, 96), lambda text: next(replies), count=2)
    assert "32 succeeded" in first and second == "second"


async def test_a_summary_of_state_that_changed_is_dropped(memory):
    task = await finished(memory, 64)

    async def overtaken(text):
        await task.cancel()
        return "stale"

    await compact(await task._store(), overtaken)
    assert "task.compacted" not in [event.type for event in await history(task)]

    task = await finished(memory, 96)

    async def outrun(text):
        await compact(await task._store(), None)
        return "stale"

    await compact(await memory.task(task.id)._store(), outrun)
    assert [event.data["ref"] for event in await history(task) if event.type == "task.compacted"] == [
        "digest:1",
        "digest:2",
    ]
    assert "stale" not in await whole(task, "digest:1")


async def test_steps_are_folded_once_the_step_that_needed_them_ends(memory):
    task = await finished(memory, 80, Step("report", role="writer", after=[f"s{n}" for n in range(80)]))
    await compact(await task._store(), None)
    assert "task.compacted" not in [event.type for event in await history(task)]
    await (await claimed(memory, "writer")).complete()
    assert (await folded(memory, task))[0].startswith("32 steps (s0..s31)")


@pytest.mark.heavy
async def test_a_batch_is_gathered_from_among_many_steps_that_are_still_needed(memory):
    needed = [f"s{n}" for n in range(360) if n % 10]
    task = await finished(memory, 360, Step("report", role="writer", after=needed))
    await folded(memory, task)
    assert refs_in(await whole(task, "digest:1")) == [f"result:s{n}" for n in range(0, 320, 10)]


async def sweep(task, summarize=None):
    await compact(await task._store(), summarize)


def results(numbers):
    return [f"result:s{n}" for n in numbers]


@pytest.mark.heavy
async def test_a_redone_step_leaves_its_digest_and_those_above(memory):
    task = await finished(memory, 288, result=lambda n: "wrong" if n in (3, 40) else "fine")
    await sweep(task)
    assert "wrong" in await whole(task, "digest:9") and "256 steps" in (await task.context(2000)).text
    for step in ("s3", "s40"):
        await task.redo(step)
    assert "256 steps" not in (await task.context(2000)).text
    prompts = []
    await sweep(task, lambda text: prompts.append(text))
    top = await whole(task, "digest:9")
    assert top.startswith("254 steps") and "wrong" not in top + "".join(prompts) and len(prompts) == 3
    assert refs_in(await whole(task, "digest:1")) == results(n for n in range(32) if n != 3)
    assert "254 succeeded" in (await task.context(2000)).text


async def test_a_correction_empties_a_digest_and_its_steps_are_folded_again_once(memory):
    async def convert(claim):
        return await claim.get("rate") if int(claim.step.id[1:]) < 32 else "fine"

    async def work(count):
        for _ in range(count):
            claim = await claimed(memory)
            await claim.complete(await convert(claim))

    steps = [Step(f"s{n}", priority=-n) for n in range(64)]
    task = await memory.create_task("Goal", steps, facts={"rate": "wrong"}, keep_open=True)
    await work(64)
    await sweep(task)
    await task.correct("rate", "right")
    await work(32)
    await task.add_steps([Step(f"s{n}", priority=-n) for n in range(64, 96)])
    await work(32)
    await sweep(task)
    emptied, second, third = [await whole(task, f"digest:{n}") for n in (1, 2, 3)]
    assert emptied.startswith("No steps") and not refs_in(emptied)
    assert refs_in(second + "\n" + third) == results([*range(32, 64), *range(32)]) and '"right"' in third
    context = (await task.context(2000)).text
    assert "(s0..s31)" in context and "No steps" not in context and "wrong" not in context


async def test_a_redo_during_a_slow_summary_drops_it(memory):
    task = await finished(memory, 66)

    def redoing(step):
        async def summarize(text):
            await task.redo(step)
            return "outdated"

        return summarize

    await sweep(task, redoing("s0"))
    assert "task.compacted" not in [event.type for event in await history(task)]
    await sweep(task)
    await task.redo("s1")
    await sweep(task, redoing("s2"))
    assert "outdated" not in await whole(task, "digest:1") and "(s1..s32)" not in (await task.context(2000)).text
    await sweep(task)
    assert refs_in(await whole(task, "digest:1")) == results(range(3, 33))
    assert "(s3..s32)" in (await task.context(2000)).text


async def test_a_coordinator_rebuilds_a_stale_digest_unasked(memory):
    task = await finished(memory, 64)
    await sweep(task)
    await task.redo("s0")
    async with running(Coordinator(memory).run()), asyncio.timeout(30):
        while "31 succeeded" not in (await task.context(2000)).text:
            await asyncio.sleep(0.02)  # A rebuild has no event.
    assert refs_in(await whole(task, "digest:1")) == results(range(1, 32))
