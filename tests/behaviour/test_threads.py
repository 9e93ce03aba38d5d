"""A long agent loop goes on from its last finished turn, in each provider's own form."""

import asyncio
import json
import random

import pytest
import tiktoken
from driving import claimed, crew_of
from scripted_formats import FORMATS, TOKENS_A_CALL
from sending import Sender
from support import running, until

from workmem_dist import InvalidValue, LeaseLost, Step

pytestmark = pytest.mark.anyio


@pytest.fixture
async def task(memory):
    return await memory.create_task("Mend the build", [Step("fix", "Fix it")], facts={"branch": "main"})


def tokens(messages):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(json.dumps(messages, separators=(",", ":"))))


def then_done(*turns):
    return lambda number: (f"turn {number}", turns[number]) if number < len(turns) else ("done", [])


async def loop(thread, model, tools):
    while (reply := await thread.turn(model)).calls:
        await thread.run_tools(tools)
    return reply.text


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.heavy
async def test_sixty_turns_with_five_deaths_and_two_questions_repeat_only_what_was_in_flight(memory, task, format):
    turns = [[("read_file", {"n": n}), ("approve" if n in (20, 45) else "tick", {"n": n})] for n in range(60)]
    model, deaths, reads = Sender(format, then_done(*turns)), set(random.Random(format).sample(range(60), 5)), []

    async def read_file(n):
        reads.append(n)
        await claim.append("read", n)
        return "".join(f"line {line} of file {n}\n" for line in range(40))

    async def tick(n):
        await claim.increment("ticks")

    async def approve(n):
        await claim.append("answers", await claim.ask("May I?"))

    async def send(messages):
        assert tokens(messages) <= 4000
        return await model(messages)

    while True:
        claim = await claimed(memory)
        thread = claim.thread(format, budget=4000)
        try:
            while (reply := await thread.turn(send)).calls and reply.calls[0].args["n"] not in deaths:
                await thread.run_tools({"read_file": read_file, "tick": tick, "approve": approve})
        except LeaseLost:
            await task.answer("fix", f"yes {len(reads)}")
            continue
        if not reply.calls:
            break
        deaths.remove(reply.calls[0].args["n"])
        await claim.release()
    await claim.complete(reply.text)
    snapshot = await task.snapshot()
    assert (claim.attempt, len(model.requests), reads, snapshot.spent) == (8, 61, [*range(60)], 61 * TOKENS_A_CALL)
    assert snapshot.facts == {"branch": "main", "read": reads, "ticks": 58, "answers": ["yes 21", "yes 46"]}
    fresh = [number for number, request in enumerate(model.requests) if len(request) == 1]
    assert 3 < len(fresh) < 20
    for number, request in enumerate(model.requests[1:], 1):
        before = model.requests[number - 1]
        assert number in fresh or request[: len(before)] == before
        assert f"line 0 of file {number - 1}" in json.dumps(request) and "Mend the build" in json.dumps(request[0])


@pytest.mark.parametrize("format", FORMATS)
async def test_mistakes_and_exceptions_go_to_the_model_and_a_bulky_result_by_reference(memory, task, format):
    calls = [("boom", {}), ("absent", {}), ("boom", {"x": 1}), ("big", {}), ("set_fact", {"key": "k", "value": 2})]
    model, claim = Sender(format, then_done(calls)), await claimed(memory)
    big = "".join(f"row {n}\n" for n in range(9000))
    await claim.complete(
        await loop(claim.thread(format, budget=3000), model, {"boom": lambda: 1 / 0, "big": lambda: big})
    )
    sent = json.dumps(model.requests[1])
    assert all(part in sent for part in ("ZeroDivisionError", "no tool 'absent'", "unexpected keyword", "More follows"))
    assert tokens(model.requests[1]) <= 3000 and await task.get("k") == 2
    assert "row 8765" in (await task.search("row 8765"))[0].text


async def test_a_new_constraint_reaches_the_next_turn_and_a_correction_starts_over(memory, task):
    model, claim = Sender("openai", lambda number: ("fine", [])), await claimed(memory)
    thread = claim.thread("openai", budget=2000)
    await thread.turn(model)
    await task.constrain("Touch no tests")
    await thread.add("And the docs?")
    await thread.turn(model), await thread.turn(model)
    assert [json.dumps(request).count("Touch no tests") for request in model.requests] == [0, 1, 1]
    assert "And the docs?" in json.dumps(model.requests[1])
    await task.correct("branch", "release")
    with pytest.raises(LeaseLost, match="has changed"):
        await thread.turn(model)
    await (await claimed(memory)).thread("openai", budget=2000).turn(model)
    assert len(model.requests) == 4 and "branch: release" in model.requests[3][0]["content"]


async def test_claude_gets_cache_marks_that_do_not_pile_up(memory, task):
    model, marks = Sender("anthropic", then_done(*[[("note", {"text": "a"})]] * 4)), []

    def send(messages):
        marks.append(json.dumps(messages).count("cache_control"))
        assert "cache_control" in messages[-1]["content"][-1]
        return model(messages)

    await loop((await claimed(memory)).thread("anthropic", budget=5000), send, {})
    assert marks == [1, 2, 2, 2, 2]


async def test_a_plain_handlers_approved_call_runs_and_the_mail_beside_it_is_sent_once(memory, task):
    model, done = Sender("gemini", then_done([("mail", {}), ("refund", {"sum": 5})])), []

    def agent(claim):
        def refund(sum):
            return claim.ask(f"Refund {sum}?") and claim.once("refund", lambda _: done.append(sum))

        thread = claim.thread("gemini", budget=2000)
        assert thread.tools()[0]["functionDeclarations"]
        while (reply := thread.turn(model)).calls:
            thread.run_tools({"mail": lambda: done.append("mail"), "refund": refund})
        return reply.text

    async with running(crew_of(agent).work(memory)):
        await until(task, "step.waiting", "fix")
        await task.answer("fix", True)
        assert (await task.wait(30)).results == {"fix": "done"}
    assert (done, len(model.requests)) == (["mail", 5], 2)


async def test_bad_input_names_its_cause(memory, task):
    claim = await claimed(memory)
    with pytest.raises(InvalidValue, match="one of openai"):
        claim.thread("claude", budget=2000)
    thread = claim.thread("openai", budget=2000)
    with pytest.raises(InvalidValue, match="whole response, not a str"):
        await thread.turn(lambda messages: "hello")
    with pytest.raises(InvalidValue, match=r"no 'openai' response.*content"):
        await thread.turn(Sender("anthropic", then_done()))
    await thread.turn(Sender("openai", then_done([("note", {"text": "a"})])))
    with pytest.raises(InvalidValue, match="run_tools before turn"):
        await thread.turn(Sender("openai", then_done()))


@pytest.mark.parametrize("inside", ["memo", "once"])
async def test_a_thread_inside_replayed_work_does_not_lend_its_turns_to_the_next(memory, task, inside):
    model = Sender("openai", lambda number: (f"reply {number}", []))

    async def delegate(*_):
        return (await claim.thread("openai", budget=2000).turn(model)).text

    for keys in "a", "ab":
        claim = await claimed(memory)
        replies = [await getattr(claim, inside)(key, delegate) for key in keys]
        await claim.release()
    assert replies == ["reply 0", "reply 1"]


async def test_a_reply_is_not_replayed_after_another_message(memory, task):
    model, replies = Sender("anthropic", lambda number: (f"reply {number}", [])), []
    for ending in "red", "green", "green":
        claim = await claimed(memory)
        thread = claim.thread("anthropic", budget=2000)
        await thread.turn(model)
        await thread.add(f"{'The tests ran. ' * 9}They are {ending}.")
        replies.append((await thread.turn(model)).text)
        await claim.release()
    assert replies == ["reply 1", "reply 2", "reply 2"]


async def test_parallel_tools_changes_are_replayed_in_the_order_that_they_were_made(memory, task):
    model, second_ran = Sender("openai", then_done([("write", {"n": 1}), ("write", {"n": 2})])), asyncio.Event()

    async def write(n):
        if n == 1:
            await second_ran.wait()
        await claim.update("digits", lambda digits: digits * 10 + n, default=0)
        await claim.set("last", n)
        second_ran.set()

    for _ in range(2):
        claim = await claimed(memory)
        await loop(claim.thread("openai", budget=2000), model, {"write": write})
        await (claim.complete() if claim.attempt == 2 else claim.release())
    assert (len(model.requests), await task.get("digits"), await task.get("last")) == (2, 21, 1)


async def test_threads_in_memos_of_their_own_keep_their_turns_in_any_order(memory, task):
    async def speak(role):
        thread = claim.thread("openai", budget=2000)
        said[role] = (await thread.turn(models[role])).text
        raise OSError("cut off")

    models = {role: Sender("openai", lambda number, role=role: (f"{role} {number}", [])) for role in "ab"}
    for roles in "ab", "ba":
        claim, said = await claimed(memory), {}
        for role in roles:
            with pytest.raises(OSError, match="cut off"):
                await claim.memo(role, lambda role=role: speak(role))
        await claim.release()
    assert said == {"a": "a 0", "b": "b 0"}
