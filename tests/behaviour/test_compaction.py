"""Finished steps are folded into digests, and nothing is destroyed."""

import pytest
from driving import crew_of, echo, history, whole
from support import running, until

from workmem_dist import Step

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
    # After a look that finds no full batch, the next comes only once another batch of steps has ended.
    steps = [Step(f"s{n}") for n in range(130)]
    _, digest = await first_digest(memory, [*steps, Step("later", role="absent", after=["s0", "s2"])])
    assert {"result:s0", "result:s1", "result:s2"} & set(refs_in(digest)) == {"result:s1"}


async def summarize_async(text):
    return "all went well"


@pytest.mark.parametrize("summarize", [lambda text: "all went well", summarize_async], ids=["plain", "async"])
async def test_summarize_writes_the_digest(memory, summarize):
    _, digest = await first_digest(memory, [Step(f"s{n}") for n in range(70)], summarize)
    assert "all went well" in digest


@pytest.mark.parametrize("summarize", [lambda text: 1 / 0, lambda text: None], ids=["raises", "no-text"])
async def test_a_broken_summarize_is_logged_and_stops_nothing(memory, summarize, caplog):
    _, digest = await first_digest(memory, [Step(f"s{n}") for n in range(70)], summarize)
    assert "s0: s0" in digest and "summarize" in caplog.text


async def test_digests_of_digests_lead_to_every_folded_step_once(memory):
    task = await memory.create_task("Goal", [Step(f"s{n}") for n in range(300)], keep_open=True)
    async with running(crew_of(echo).work(memory), crew_of(echo).work(memory)):
        await until(task, "task.compacted", count=8)
    folds = [event.data for event in await history(task) if event.type == "task.compacted"]
    top = (await whole(task, "digest:9")).splitlines()
    assert [line for line in top if line.startswith("digest:")] == [fold["ref"] for fold in folds]
    refs = [ref for fold in folds for ref in refs_in(await whole(task, fold["ref"]))]
    assert len(refs) == len(set(refs)) == sum(int(fold["steps"]) for fold in folds)
