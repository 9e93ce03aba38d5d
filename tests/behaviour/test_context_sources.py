"""What a context draws on, what is recorded of it, and reading back what it leaves out."""

import json

import pytest
from driving import claimed, crew_of, echo, whole
from support import running

from workmem_dist import NotFound, Step, connect

pytestmark = pytest.mark.anyio


async def test_every_context_is_recorded_as_it_was_given(memory):
    task = await memory.create_task("Audit", [Step("a", "Look"), Step("b", after=["a"])], facts={"rate": 1.1})
    claim, given = await claimed(memory), []
    for number in range(40):
        await claim.note(f"observation {number} " + "detail " * 30)
        given.append(await claim.context(600))
    await task.set("rate", 1.2)

    seen = await task.contexts("a")
    assert [(c.text, c.tokens, c.omitted) for c in seen] == [(c.text, c.tokens, c.omitted) for c in given]
    assert (seen[-1].attempt, seen[-1].budget, seen[0].held["fact:rate"]) == (1, 600, 1)
    assert seen[-1].omitted
    assert await task.contexts("b") == []
    with pytest.raises(NotFound):
        await task.contexts("c")


async def test_the_same_state_gives_the_same_bytes_to_another_client(memory, url, namespace):
    task = await memory.create_task("Audit", facts={f"key {n}": {"n": n} for n in range(300)})
    for number in range(30):
        await task.note(json.dumps({"order": number, "items": ["x"] * number}), kind="tool", name="get")
        await task.context(700)
    async with connect(url, namespace=namespace) as other:
        assert await other.task(task.id).context(700) == await task.context(700)


async def test_a_bulky_result_appears_as_its_shape_and_a_ref(memory):
    rows = [{"id": n, "text": "lorem ipsum " * 8} for n in range(5000)]
    await memory.create_task("Read", [Step("a"), Step("b", after=["a"])])
    await (await claimed(memory)).complete(rows)
    claim = await claimed(memory)

    context = await claim.context(500)
    assert "result:a" in context.omitted
    assert "result:a" in context.text
    assert "5,000" in context.text
    assert json.loads(await whole(claim, "result:a", budget=100_000)) == rows


async def test_a_bulky_note_is_shown_whole_when_the_budget_has_room(memory):
    task = await memory.create_task("Read")
    text = " ".join(f"sentence number {n} is here." for n in range(900))
    await task.note(text, kind="user")
    assert text in (await task.context(20_000)).text


async def test_a_query_reaches_a_fact_among_more_than_a_context_fetches(memory):
    task = await memory.create_task("Look", facts={f"key-{n}": f"value-{n}" for n in range(1000)})
    assert "value-500" not in (await task.context(300)).text
    assert "value-500" in (await task.context(300, query="what is key-500?")).text
    assert 'fact:key-500 "value-500"' in await whole(task, "facts", budget=50_000)


async def test_list_refs_lead_to_everything(memory):
    steps = [Step("a"), Step("bad", allow_failure=True, retries=0), Step("c", "Sum up", after=["a", "bad"])]
    task = await memory.create_task("List", steps, facts={"limit": 5})
    await (await claimed(memory)).complete("apples")
    await (await claimed(memory)).fail("no pears")
    claim = await claimed(memory)
    await claim.note("42", kind="tool", name="count", args={"what": "apples"})
    await claim.set("staged", "yes")

    refs = [line.split()[0] for line in (await whole(claim, "index")).splitlines()]
    assert [await whole(claim, ref) for ref in refs] == ["5", "yes", "apples", "no pears", "Sum up", "42"]
    assert await whole(task, "args:1") == '{"what":"apples"}'
    assert "no pears" in (await claim.context(500)).text


async def test_a_counting_function_replaces_the_tokenizer(url, namespace):
    async with connect(url, namespace=namespace, tokenizer=len) as memory:
        task = await memory.create_task("Count characters", facts={f"key {n}": "word " * 10 for n in range(50)})
        context = await task.context(400)
    assert context.tokens == len(context.text) <= 400


async def test_a_claim_searches_its_own_staged_facts(memory):
    await memory.create_task("Find", [Step("a")], facts={"place": "the old harbour"})
    claim = await claimed(memory)
    await claim.set("place", "the new lighthouse")
    assert [hit.ref for hit in await claim.search("lighthouse")] == ["fact:place"]
    assert await claim.search("harbour") == []


@pytest.mark.parametrize(("sentences", "budget"), [(2500, 1000), (1600, 100_000)])
async def test_the_request_at_the_end_of_a_long_user_turn_is_kept(memory, sentences, budget):
    task = await memory.create_task("Help")
    await task.note("".join(f"Line {n} of a pasted log. " for n in range(sentences)) + "Cancel ZX-99812.", kind="user")
    assert "ZX-99812" in (await task.context(budget)).text


async def test_a_query_reaches_a_dependency_among_more_than_a_context_fetches(memory):
    parents = [Step(f"s{n}") for n in range(230)]
    await memory.create_task("Join", [*parents, Step("join", role="joiner", after=[s.id for s in parents])])
    async with running(crew_of(echo).work(memory)):
        claim = await claimed(memory, "joiner")
    assert "s207" in (await claim.context(200, query="s207")).text


async def test_search_finds_words_in_a_call_s_arguments(memory):
    task = await memory.create_task("Write")
    await task.note("saved", kind="tool", name="write", args={"body": "the lighthouse keeper"})
    assert [hit.ref for hit in await task.search("lighthouse")] == ["args:1"]
