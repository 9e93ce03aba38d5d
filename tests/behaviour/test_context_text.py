"""Text is shown as it was given, or marked as shortened. The newest turn is never dropped unseen."""

import json
import re

import pytest

pytestmark = pytest.mark.anyio

CODE = "def total(rows):\r\n\t# skip refunds  \r\n\treturn sum(rows)\n\n```\n> quoted\n"
FILE = json.dumps({"name": "shop", "version": "1.10", "scripts": {f"job{n}": "node x.js" for n in range(9)}}, indent=2)


def module(name, functions=60):
    body = "    total = 0\n    for row in rows:\n        total += row.{0}_{1}\n    return total\n\n"
    return "".join(f"def {name}_{n}(rows):\n" + body.format(name, n) for n in range(functions))


def log(name, lines=200):
    return "".join(f"tests/test_{name}.py::test_case[{n}] PASSED\n" for n in range(lines))


def calls_of(context):
    calls = [call for message in context.messages for call in message.get("tool_calls", ())]
    return [json.loads(call["function"]["arguments"]) for call in calls]


@pytest.fixture
async def task(memory):
    return await memory.create_task("Mend the build")


@pytest.mark.parametrize("text", [CODE, FILE, "# Title\n\nsome words", " padded ", '{"a": 1.0,  "b": "42"}'])
@pytest.mark.parametrize("kind", ["tool", "user", "assistant"])
async def test_text_that_fits_is_shown_byte_for_byte(task, text, kind):
    await task.note(text, kind=kind)
    await task.set("file", text)
    context = await task.context(5000)
    assert text in [message["content"] for message in context.messages]
    assert (context.text.count(text), context.omitted) == (2, [])


async def test_long_arguments_stay_while_they_fit(task):
    args = {"path": "sums.py", "content": module("sums"), "modes": list(range(200))}
    await task.note("written", kind="tool", name="write", args=args)
    context = await task.context(20_000)
    assert (calls_of(context), context.omitted) == ([args], [])


async def test_code_is_shortened_to_runs_of_whole_lines_around_what_is_talked_about(task):
    source = module("sums", 200)
    ref = await task.note(source, kind="tool", name="read", args={"path": "sums.py"})
    await task.note("The fault is in sums_137.", kind="assistant")
    context = await task.context(1500)
    (content,) = [message["content"] for message in context.messages if message["role"] == "tool"]
    runs = [run for run in content.removesuffix(f"[more: {ref}]").split("…\n") if run]
    assert all(run in source and (run.count("\n") >= 12 or source.endswith(run)) for run in runs)
    assert "def sums_137(rows):" in content and context.omitted == [ref] and context.tokens > 1200


async def test_a_long_argument_is_shortened_in_blocks_and_marked(task):
    source = module("sums", 200)
    ref = await task.note("written", kind="tool", name="write", args={"path": "sums.py", "content": source})
    context = await task.context(1000)
    (args,), whole = calls_of(context), ref.replace("note", "args")
    assert args["content"].endswith(f"[more: {whole}]") and context.omitted == [whole]
    assert all(run in source for run in args["content"].removesuffix(f"[more: {whole}]").split("…\n"))


async def test_code_outlasts_newer_logs_and_a_log_keeps_its_ends(task):
    source = module("sums", 12)
    await task.note(source, kind="tool", name="run", args={"command": "cat sums.py"})
    for name in "abc":
        await task.note(f"{log(name)}FAILED {name}\n", kind="tool", name="run", args={"command": f"pytest {name}"})
    text = (await task.context(1500)).text
    assert source in text and "FAILED c" in text


async def test_a_newer_view_replaces_an_older_one(task):
    before = module("sums", 30)
    older = await task.note(before, kind="tool", name="read", args={"path": "sums.py"})
    after = before.replace("row.sums_7\n", "row.net\n")
    await task.note("Once more.", kind="assistant")
    await task.note(after, kind="tool", name="read", args={"path": "sums.py"})
    context = await task.context(1500)
    assert after in context.text and "row.sums_7\n" not in context.text and older in context.omitted


@pytest.mark.parametrize("budget", [1200, 4000, 30_000])
async def test_every_call_of_the_newest_turn_stays(task, budget):
    for turn in range(4):
        await task.note(f"Turn {turn}.", kind="assistant")
        paths = [f"m{turn}_{n}.py" for n in range(12)]
        for path in paths:
            await task.note(module(path[:-3], 30), kind="tool", name="read", args={"path": path})
        assert [args["path"] for args in calls_of(await task.context(budget))][-12:] == paths


async def test_json_that_is_laid_out_anew_is_marked(task):
    rows = json.dumps([{"sku": f"SKU-{n:04}", "left": n % 7, "unit": "box"} for n in range(30)])
    ref = await task.note(rows, kind="tool", name="stock")
    context = await task.context(400)
    assert len(re.findall(r"\|SKU-\d+\|", context.text)) == 30
    assert f"[more: {ref}]" in context.text and context.omitted == [ref]


async def test_messages_suit_every_provider(task):
    for call_id in None, "has space", "same", "same":
        await task.note(f"seen {call_id} {await task.increment('n')}", kind="tool", name="3d.print", call_id=call_id)
    await task.note("The build is red.")
    messages = (await task.context(1000)).messages
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert [call["id"] for call in calls] == ["action001", "action002", "same", "action004"]
    assert {call["function"]["name"] for call in calls} == {"_3d_print"} and messages[-1]["role"] == "user"
