"""What bears on a step reaches its context from every layer, and what does not stays out."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from driving import claimed, crew_of, whole
from support import running

from workmem_dist import InvalidValue, PermanentError, Step, connect

pytestmark = pytest.mark.anyio

KEEPER = "The keeper of the Skomvaer lighthouse is Ingrid Moen."


def filler(number):
    return f"Parcel {number} left the depot on time, and its driver had nothing to report about the road."


async def finish(memory, results):
    for _ in results:
        claim = await claimed(memory)
        await claim.complete(results[claim.step.id])


async def refs(view, query):
    return [hit.ref for hit in await view.search(query)]


@pytest.mark.parametrize(
    ("steps", "linked"), [(30, True), (30, False), pytest.param(230, True, marks=pytest.mark.heavy)]
)
async def test_the_instruction_finds_the_one_result_that_it_needs(memory, steps, linked):
    results = {f"s{n}": KEEPER if n == steps - 20 else filler(n) for n in range(steps)}
    asking = Step("ask", "Who keeps the lighthouse?", role="asker", after=list(results) * linked)
    await memory.create_task("Research", [*map(Step, results), asking])
    await finish(memory, results)
    text = (await (await claimed(memory, "asker")).context(300)).text
    assert text.count(KEEPER) == 1
    assert ("Parcel" in text) == linked


async def test_like_steps_do_not_see_each_other_and_a_later_one_sees_its_own_subject(memory):
    steps = [Step(f"check-{n}", f"Check invoice {n}") for n in range(11, 19)]
    task = await memory.create_task("Pay", [*steps, Step("pay", "Pay invoice 17", role="payer")])
    for _ in steps:
        claim = await claimed(memory)
        assert "is in order" not in (await claim.context(2000)).text
        await claim.complete(f"I checked invoice {claim.step.id[-2:]}, which is in order")
    text = (await (await claimed(memory, "payer")).context(2000)).text
    assert "invoice 17, which" in text and text.count("is in order") == 1
    assert "invoice 12, which" in (await task.context(2000, query="invoice 12")).text


async def test_a_step_is_redone_with_a_relevant_result_that_it_was_shown(memory):
    steps = [Step("find"), Step("ask", "Who keeps the lighthouse?", role="asker")]
    task = await memory.create_task("Research", steps, facts={"name": "Moen"})
    finder = await claimed(memory)
    await finder.complete(f"The lighthouse keeper is {await finder.get('name')}")
    asker = await claimed(memory, "asker")
    await asker.context(500, exclude=["name"])
    await asker.complete()
    assert (await task.correct("name", "Berg", dry_run=True)).may_follow == ["ask"]


@pytest.mark.heavy
async def test_an_old_turn_among_the_notes_answers_the_latest_one(memory):
    task = await memory.create_task("Chat")
    for number in range(430):
        await task.note(KEEPER if number == 3 else filler(number), kind=("user", "assistant")[number % 2])
    await task.note("Who keeps the lighthouse?", kind="user")
    context = await task.context(400)
    assert context.text.count(KEEPER) == 1
    assert context.messages[-1] == {"role": "user", "content": "Who keeps the lighthouse?"}


@pytest.mark.heavy
async def test_a_tool_loop_beside_relevant_results_repeats_its_prefix(memory):
    results = {f"s{n}": f"The lighthouse at cape {n}: {filler(n)}" for n in range(30)}
    await memory.create_task("Research", [*map(Step, results), Step("loop", "The cape lighthouse", role="looper")])
    await finish(memory, results)
    claim, previous, repeated, total = await claimed(memory, "looper"), "", 0, 0
    for number in range(50):
        await claim.note(f"{filler(number)} {filler(-number)}", kind="tool", name="visit", args={"cape": number})
        text = (await claim.context(2000)).text
        assert filler(-number) in text and 0 < text.count("The lighthouse at") < 15
        repeated += len(os.path.commonprefix([previous, text]))  # noqa: RUF071
        total, previous = total + len(text), text
    assert repeated >= 0.8 * total


async def test_any_turn_of_a_session_reaches_a_context_with_its_date(memory):
    chat, start = memory.session("chat"), datetime(2024, 3, 1, tzinfo=UTC)
    for number in range(120):
        await chat.add("assistant", KEEPER if number == 4 else filler(number), at=start + timedelta(days=number))
    await chat.add("user", "Who keeps the lighthouse?")
    task = await memory.create_task("Answer the user", session="chat", facts={"tone": "kind"})

    context = await task.context(300)
    assert f"2024-03-05 assistant: {KEEPER}" in context.text
    assert context.text.endswith("user: Who keeps the lighthouse?")
    for number in range(5, 120):
        assert (filler(number) in context.text) != (f"turn:{number + 1}" in context.omitted)
    assert (await chat.history())[4].at == datetime(2024, 3, 5, tzinfo=UTC)
    assert await refs(task, "Ingrid") == ["turn:5"]

    await task.note("Who keeps the lighthouse?", kind="user")
    assert (await task.context(300)).text.count("Who keeps") == 1
    with pytest.raises(InvalidValue, match="time zone"):
        await chat.add("user", "When?", at=start.replace(tzinfo=None))


async def test_search_follows_a_session_that_is_trimmed_erased_and_begun_again(memory, url, namespace):
    task = await memory.create_task("Help", session="chat", scope=["mine", "yours"])
    async with connect(url, namespace=namespace) as other:
        chat = other.session("chat", turns=3)
        await chat.add("user", "walrus one")
        await other.session("chat", scope="yours").add("user", "walrus two")
        await other.session("chat", scope="theirs").add("user", "walrus three")
        assert sorted(await refs(task, "walrus")) == ["turn:1", "turn:2"]
        await chat.add("user", "walrus four")
        assert sorted(await refs(task, "walrus")) == ["turn:2", "turn:4"]
        await other.erase(scope="yours")
        assert await refs(task, "walrus") == ["turn:4"]
        await chat.delete()
        await chat.add("user", "narwhal")
        assert (await refs(task, "walrus"), await refs(task, "narwhal")) == ([], ["turn:1"])


async def test_search_follows_redos_and_a_new_task_of_the_same_id(memory):
    task = await memory.create_task("Look", [Step("a")], id="same", keep_open=True)
    claim = await claimed(memory)
    await claim.set("seen", "walrus")
    assert await refs(task, "walrus") == []
    await claim.complete("a walrus")
    assert sorted(await refs(task, "walrus")) == ["fact:seen", "result:a"]
    await task.redo("a")
    await (await claimed(memory)).complete("a narwhal")
    assert (await refs(task, "walrus"), await refs(task, "narwhal")) == ([], ["result:a"])
    await task.delete()
    task = await memory.create_task("Look", id="same", facts={"seen": "seal"})
    assert (await refs(task, "narwhal"), await refs(task, "seal")) == ([], ["fact:seen"])


async def test_the_instruction_recalls_records_that_can_be_read(memory):
    await memory.remember("keeper", KEEPER)
    await memory.remember("parcel", filler(1))
    task = await memory.create_task("Research", [Step("a", "Name the lighthouse keeper")])
    text = (await (await claimed(memory)).context(500)).text
    assert KEEPER in text and "Parcel" not in text
    assert await whole(task, "recalled:keeper") == KEEPER


async def test_other_steps_see_a_shared_note_at_once_and_rely_on_it(memory):
    task = await memory.create_task("Work", [Step("a"), Step("b")], facts={"port": 8123})
    first, second = await claimed(memory), await claimed(memory)
    await first.note("my own doubt")
    await first.note(f"the server is on {await first.get('port')}", shared=True)
    text = (await second.context(500, exclude=["port"])).text
    assert "from a: the server is on 8123" in text and "doubt" not in text
    assert (await first.context(500)).text.count("the server is on") == 1
    await first.complete()
    await second.complete()
    assert (await task.correct("port", 9000, dry_run=True)).may_follow == ["b"]


async def test_a_failure_an_open_rule_and_an_answer_read_as_what_they_are(memory):
    async def agent(claim):
        if claim.step.id == "bad":
            raise PermanentError("no such supplier")
        await claim.ask("Which supplier, then?")
        return (await claim.context(500)).text

    steps = [Step("bad", allow_failure=True), Step("lead", after=["bad"])]
    task = await memory.create_task("Order", steps, constraints=["Order nothing twice"])
    async with running(crew_of(agent).work(memory)):
        async for event in task.events(follow=True):
            if event.type == "step.waiting":
                break
        await task.answer("lead", "Nordlys")
        lines = (await task.wait(30)).results["lead"].splitlines()
    assert "- Order nothing twice" in lines
    assert "- bad (FAILED, so it has no result): PermanentError: no such supplier" in lines
    assert '- You asked "Which supplier, then?" The answer: Nordlys' in lines


async def test_a_bulky_result_of_the_newest_call_shows_its_own_text(memory):
    task = await memory.create_task("Test")
    await task.note("".join(f"case {n} passed\n" for n in range(9000)) + "FAILED test_zq81", kind="tool", name="run")
    assert "test_zq81" in (await task.context(1000, query="test_zq81")).text


async def test_a_session_s_question_stays_whole_through_a_tool_loop(memory):
    question = " ".join(map(filler, range(8))) + " Which came first?"
    await memory.session("chat").add("user", question)
    task = await memory.create_task("Help", session="chat")
    for number in range(30):
        await task.note(filler(100 + number), kind="tool", name="track", args={"parcel": number})
    assert question in (await task.context(600)).text


async def test_the_best_hit_is_a_whole_value_if_that_is_short(memory):
    task = await memory.create_task("Look")
    await task.note(text := " ".join([*map(filler, range(8)), KEEPER]))
    assert [hit.text for hit in await task.search("lighthouse")] == [text]


async def test_an_instruction_that_many_steps_share_brings_in_no_other_kind_of_result(memory):
    steps = [Step("read-1", "Total this invoice"), Step("check-1", "Compare it with the order", after="read-1")]
    task = await memory.create_task("Reconcile", steps, keep_open=True)
    for result in {"total": 5}, {"invoice": "INV-1", "matches": True}:
        await (await claimed(memory)).complete(result)
    await task.add_steps([Step("read-2", "Total this invoice")])
    assert "INV-1" not in (await (await claimed(memory)).context(1000)).text


@pytest.mark.parametrize("given", [None, "INV-2: 4 relays"])
async def test_a_word_of_two_instructions_links_them_only_if_no_input_has_the_particulars(memory, given):
    steps = [Step("check", "Compare the invoice with the order"), Step("policy", "Read the handbook"), Step("terms")]
    task = await memory.create_task("Reconcile", steps, keep_open=True)
    for result in "The invoice matches", "An invoice includes tax", "The total is due in a month":
        await (await claimed(memory)).complete(result)
    await task.add_steps([Step("read", "Total this invoice", input=given)])
    text = (await (await claimed(memory)).context(1000)).text
    assert ("invoice matches" in text, "includes tax" in text) == (not given, True)
