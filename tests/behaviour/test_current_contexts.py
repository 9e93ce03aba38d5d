"""A context shows what holds now, and does not lose it behind a crowd of other things."""

from datetime import UTC, datetime

import pytest
from driving import claimed, whole

from workmem_dist import NotFound, Step, connect

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("by_a_step", [False, True])
async def test_a_forgotten_record_leaves_contexts_and_its_ref(memory, url, namespace, by_a_step):
    await memory.remember("keeper", "The lighthouse keeper is Ingrid")
    task = await memory.create_task("Name the lighthouse keeper", [Step("a")])
    view = await claimed(memory) if by_a_step else task
    assert "Ingrid" in (await view.context(500)).text
    async with connect(url, namespace=namespace) as other:
        await other.forget(scope="default")
    with pytest.raises(NotFound):
        await view.read("recalled:keeper")
    assert "Ingrid" not in (await view.context(500)).text


async def test_a_record_s_ref_has_every_value_that_a_context_may_have_shortened(memory):
    for year, name in [(2020, "Ingrid"), (2024, "Olav")]:
        await memory.remember("keeper", f"The lighthouse keeper is {name}", at=datetime(year, 1, 1, tzinfo=UTC))
    text = await whole(await memory.create_task("Name the lighthouse keeper"), "recalled:keeper")
    assert "(2020-01-01): The lighthouse keeper is Ingrid" in text and "Olav" in text


@pytest.mark.heavy
async def test_a_failure_late_in_a_very_wide_fan_in_is_shown(memory):
    steps = [Step(f"s{n}", retries=0, allow_failure=True) for n in range(205)]
    await memory.create_task("Sum", [*steps, Step("sum", "Report", role="sum", after=[step.id for step in steps])])
    for _ in steps:
        claim = await claimed(memory)
        await (claim.fail("no answer") if claim.step.id == "s203" else claim.complete(1))
    assert "s203 (FAILED" in (await (await claimed(memory, "sum")).context(300)).text


async def test_the_last_shared_note_of_each_key_is_shown(memory):
    await memory.create_task("Work", [Step("a"), Step("b")])
    writer, reader = await claimed(memory), await claimed(memory)
    await writer.note("the port is 8123", key="port", shared=True)
    for number in range(25):
        await writer.note(f"done: {number}", key="progress", shared=True)
    await writer.note("the host is alpha", key="host", shared=True)
    await writer.note("the host is in doubt", key="host")
    await writer.note("a.txt", kind="tool", name="ls", args={"path": "/srv"}, shared=True)
    text = (await reader.context(500)).text
    assert "8123" in text and "done: 24" in text and text.count("done:") == 1
    assert "host" not in text
    assert 'from a, ls({"path":"/srv"}): a.txt' in text


async def test_a_question_after_a_long_paste_in_a_session_is_shown(memory):
    paste = " ".join(f"Parcel {number} left today." for number in range(4000))
    await memory.session("chat").add("user", f"{paste} Who keeps the lighthouse?")
    task = await memory.create_task("Help", session="chat")
    assert "Who keeps the lighthouse?" in (await task.context(300)).text


async def test_a_task_s_context_drops_a_shared_note_that_a_correction_withdrew(memory):
    task = await memory.create_task("Work", [Step("a")], facts={"port": 8123}, keep_open=True)
    claim = await claimed(memory)
    await claim.note(f"the server is on {await claim.get('port')}", shared=True)
    await claim.complete()
    assert "is on 8123" in (await task.context(500)).text
    await task.correct("port", 9000)
    assert "8123" not in (await task.context(500)).text


async def test_equal_matches_give_the_same_context_in_whatever_order_a_process_met_them(memory, url, namespace):
    task = await memory.create_task("Sum", [Step(f"s{n}") for n in range(30)], id="ties", keep_open=True)
    claims = [await claimed(memory) for _ in range(30)]
    for claim in claims:
        await claim.complete(f"Parcel {claim.step.id} left the depot")
    await task.search("parcel")
    for claim in claims[:10]:
        await task.redo(claim.step.id)
        await (await claimed(memory)).complete(f"Parcel {claim.step.id} left that depot")
    async with connect(url, namespace=namespace) as other:
        here, there = [await view.context(400, query="parcel depot") for view in (task, other.task("ties"))]
    assert here.text == there.text and "Parcel" in here.text


async def test_a_session_that_is_read_again_keeps_its_turns_in_order(memory):
    chat = memory.session("chat", turns=30)
    task = await memory.create_task("Help", session="chat")
    for first, last in [(0, 10), (10, 35)]:
        for number in range(first, last):
            await chat.add("user", f"walrus {number}")
        text = (await task.context(2000, query="walrus")).text
    assert [line.split()[-1] for line in text.splitlines() if "walrus" in line] == list(map(str, range(5, 35)))
