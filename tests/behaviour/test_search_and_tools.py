"""What a context leaves out can be found again, by code or by a model."""

import json

import pytest
from driving import claimed, echo, run

from workmem_dist import InvalidValue, LeaseLost, Step
from workmem_dist.context.tokens import load_counter
from workmem_dist.model.shape import describe
from workmem_dist.model.values import encode

pytestmark = pytest.mark.anyio

ROWS = [{"id": f"INV-{n}", "memo": "routine delivery of office supplies"} for n in range(2000)]


async def working(memory, **options):
    task = await memory.create_task("Goal", [Step("a"), Step("b")], **options)
    return task, await claimed(memory)


async def test_search_ignores_case_accents_and_word_forms(memory):
    texts = {
        "CAFE zurich": "Lunch at the Café in Zürich",
        "refunding policies": "The policy on refunds",
        "退款": "客户要求全额退款并道歉",
        "inv-42": "Paid INV-42 today, as we pay every other invoice",
        "🚀": "Launched 🚀",
    }
    task = await memory.create_task("Goal")
    for decoy in ("INV-421", "INV-7 has 42 lines", "Nothing here"):
        await task.note(decoy)
    refs = {query: await task.note(text) for query, text in texts.items()}
    assert {query: (await task.search(query))[0].ref for query in texts} == refs
    assert await task.search("giraffe") == []
    with pytest.raises(InvalidValue, match="empty"):
        await task.search(" ")


async def test_a_hit_inside_five_megabytes_is_read_at_its_offset(memory):
    task, claim = await working(memory)
    rows = ROWS * 42
    rows[70_001] = {"id": "ORD-9917", "memo": "é\nchargeback disputed"}
    await claim.complete(rows)
    for query in ("ORD-9917", "chargebacks"):
        (hit,) = await task.search(query)
        assert hit.ref == "result:a" and hit.offset > 4_000_000 and "chargeback" in hit.text
        assert (await task.read(hit.ref, offset=hit.offset)).text.startswith(hit.text)


async def test_a_huge_value_does_not_crowd_out_other_hits(memory):
    task, _ = await working(memory, facts={"rows": ROWS * 3})
    ref = await task.note("word " * 200 + "a late delivery")
    hits = await task.search("delivery")
    assert len(hits) == 10 and {hit.ref for hit in hits[:2]} == {"fact:rows", ref}


async def test_search_sees_every_fact_by_key_and_by_appended_item(memory):
    task, _ = await working(memory, facts={f"k{n}": n for n in range(700)} | {"tolerance": 5, "old": "walrus"})
    await task.append("seen", "walrus")
    await task.unset("old")
    assert [hit.ref for hit in await task.search("walrus")] == ["fact:seen"]
    assert [hit.ref for hit in await task.search("tolerance")] == ["fact:tolerance"]


async def test_every_tool_runs_with_the_arguments_of_its_schema(memory):
    for scope, step_id in {"ours": "Acme ships late", "theirs": "Acme secret"}.items():
        await run(memory, echo, [Step(step_id, promote=True)], scope=scope)
    task, claim = await working(memory, scope="ours")
    calls = {
        "set_fact": ({"key": "n", "value": {"big": 10**30}}, "fact:n"),
        "get_fact": ({"key": "n"}, str(10**30)),
        "note": ({"text": "call Acme", "key": None}, "note:1"),
        "search": ({"query": "acme"}, '"ref":"note:1"'),
        "read": ({"ref": "note:1", "offset": "5"}, "Acme"),
        "recall": ({"query": "acme"}, "ships late"),
    }
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in claim.tools()}
    assert {name: set(schemas[name]["properties"]) for name in schemas} == {n: set(c[0]) for n, c in calls.items()}
    for name, (args, expected) in calls.items():
        reply = await claim.call_tool(name, json.dumps(args))
        assert expected in reply and "secret" not in reply
    assert await task.get("n") is None
    await claim.complete()
    assert await task.get("n") == {"big": 10**30}


async def test_replies_are_bounded_and_say_how_to_go_on(memory):
    text, count = "发票🧾 " * 1500, await load_counter(None)
    task, _ = await working(memory, facts={"long": text, "rows": ROWS})
    reply, pages = await task.call_tool("get_fact", {"key": "long"}), []
    while True:
        assert count(reply) <= 1000
        page, _, onward = reply.partition("\n[More follows: call read with ")
        pages.append(page)
        if not onward:
            break
        reply = await task.call_tool("read", onward.removesuffix("]"))
    assert "".join(pages) == text
    reply = await task.call_tool("search", {"query": "发票"})
    assert count(reply) <= 1000 and json.loads(reply.splitlines()[0])["ref"] == "fact:long" and "left out" in reply


async def test_a_mistake_comes_back_as_advice(memory):
    task, _ = await working(memory)
    for name, args, advice in [
        ("fetch", {}, "read, search"),
        ("read", '{"ref": ', "not JSON"),
        ("read", "[" * 100_000, "not JSON"),
        ("read", "[1]", "not a JSON object"),
        ("read", {}, "'ref' is missing"),
        ("read", {"ref": 7}, "type string"),
        ("read", {"ref": "result:\ud800"}, "index"),
        ("read", {"ref": "index", "offset": -1}, "offset must be"),
        ("set_fact", {"key": "k", "value": float("nan")}, "no JSON form"),
        ("set_fact", {"key": "k", "value": 1, "promote": True}, "no argument 'promote'"),
        ("recall", {"query": "x", "scope": "theirs"}, "no argument 'scope'"),
    ]:
        reply = await task.call_tool(name, args)
        assert reply.startswith("Error:") and advice in reply
    assert "No fact" in await task.call_tool("get_fact", {"key": "k"})


async def test_a_lost_lease_is_raised_and_not_told_to_the_model(memory):
    task, claim = await working(memory)
    await task.cancel()
    with pytest.raises(LeaseLost):
        await claim.call_tool("note", {"text": "too late"})


SHAPES = {
    "list of 2,000 objects with keys (id, memo)": ROWS,
    "object with 2 keys (total, rows), where rows is a list of 2,000 objects": {"total": 1, "rows": ROWS},
    "characters holding JSON, list of 2,000 objects": json.dumps(ROWS, indent=2),
    "text of 40,000 characters in 10,000 lines, starting a b a b": "a\0b\n" * 10_000,
    "text of 100,000 characters, starting [[[": "[" * 100_000,
    "object with 900 keys": {f"key\u2028{n}" * 50: n for n in range(900)},
}


@pytest.mark.parametrize("expected", SHAPES)
def test_a_shape_is_one_short_line(expected):
    shape = describe(encode(SHAPES[expected]))
    assert expected in shape and len(shape) < 500 and shape.splitlines() == [shape]
