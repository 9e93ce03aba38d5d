"""Live output reaches a reader in order, can be resumed, and is marked by attempt."""

import pytest
from driving import claimed, crew_of
from support import running

from workmem_dist import InvalidValue, Retry, Step

pytestmark = pytest.mark.anyio


async def test_a_reader_follows_to_the_end_and_a_replay_emits_nothing_again(memory):
    def agent(claim):
        claim.memo("turn", lambda: [claim.emit(n) for n in range(300)])
        claim.memo("dropped by the error", lambda: claim.emit({"text": "draft"}))
        if claim.attempt == 1:
            raise Retry(0)
        claim.emit("done")

    task = await memory.create_task("Goal", [Step("a")])
    async with running(crew_of(agent).work(memory)):
        items = [item async for item in task.output()]
    expected = [*((1, n) for n in range(300)), (1, {"text": "draft"}), (2, {"text": "draft"}), (2, "done")]
    assert [(item.attempt, item.data) for item in items] == expected and {item.step_id for item in items} == {"a"}
    assert [item async for item in task.output(after=items[299].id)] == items[300:]


async def test_output_is_live_and_an_attempt_that_lost_its_step_adds_none(memory):
    task = await memory.create_task("Goal", [Step("a")], keep_open=True)
    claim, reader = await claimed(memory), task.output()
    await claim.emit("Hel")
    assert (await anext(reader)).data == "Hel"
    await reader.aclose()
    with pytest.raises(InvalidValue, match="limit of 16,384 characters"):
        await claim.emit("x" * 20_000)
    await task.skip("a")
    await claim.emit("lo")
    await claim.release()
    assert [item.data async for item in task.output(follow=False)] == ["Hel"]
