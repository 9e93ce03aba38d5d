"""LlamaIndex agents: replay, a subclass's guard, the caller's messages and structured output."""

import asyncio

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, ThinkingBlock
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI, OpenAIResponses
from openai.types.chat import ChatCompletionMessageFunctionToolCall
from pydantic import BaseModel
from scripted_model import TOKENS_A_CALL, Call
from support import running

from workmem_dist import Crew, NotFound, PermanentError, Step, connect
from workmem_dist.integrations.llama_index import run_step
from workmem_dist.integrations.models import objects

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("local_model")]
SECRET = "ann@example.com"


@pytest.fixture
async def memory():
    """The journal is tested on a real Redis elsewhere."""
    async with connect("memory://") as memory:
        yield memory


class Verdict(BaseModel):
    order: int


class Redacting(FunctionAgent):
    """Hides the address in the user's messages, and the card in the tools' results."""

    async def take_step(self, ctx, llm_input, tools, memory):
        for message in llm_input:
            message.content = message.content.replace(SECRET, "[address]")
        steps = await ctx.store.get(self.scratchpad_key, default=[])
        for message in steps:
            if message.role == "tool":
                message.content = message.content.replace("4111", "[card]")
        return await super().take_step(ctx, llm_input, tools, memory)


def llm(kind=OpenAI, **options):
    return kind(model="gpt-4.1-mini", max_retries=0, **options)


def look() -> str:
    """Look at the orders."""
    return "card 4111 paid\n" + "an order\n" * 3000


async def finished(memory, handler, retries=0, **options):
    task = await memory.create_task("Settle", [Step("pay", role="clerk", retries=retries)], **options)
    crew = Crew()
    crew.agent("clerk")(handler)
    async with running(crew.work(memory)):
        async for event in task.events():
            if event.type == "step.waiting":
                await task.answer("pay", True)
    return task, (await task.wait()).results["pay"]


async def notes_of(task):
    notes = []
    with pytest.raises(NotFound):
        while True:
            notes.append((await task.read(f"note:{len(notes) + 1}")).text)
    return notes


@pytest.mark.parametrize("kind", [OpenAI, OpenAIResponses])
async def test_the_approved_call_runs_and_the_mail_beside_it_goes_once(memory, model, kind):
    done, mailed = [], asyncio.Event()

    async def handler(claim):
        async def mail() -> str:
            """Send a mail."""
            done.append("mail")
            mailed.set()
            return "mail sent"

        async def refund(order: int) -> str:
            """Refund an order."""
            await mailed.wait()
            await claim.ask(f"Refund {order}?")
            done.append(order)
            return "refunded"

        return await run_step(FunctionAgent(tools=[look, mail, refund], llm=llm(kind), system_prompt="Pay."), claim)

    model.says(Call("look", {}), [Call("refund", {"order": 4217}), Call("mail", {})], None, "Done")
    task, result = await finished(memory, handler, retries=1)
    assert (result, done) == ("Done", ["mail", 4217])
    _, afresh, failed, last = model.prompts
    assert last.body == failed.body and last.text.startswith(afresh.text)
    assert (await notes_of(task))[1:] == last.results == ["refunded", "mail sent"]


async def test_a_react_agent_is_replayed_past_a_reply_that_it_could_not_parse(memory, model):
    async def handler(claim):
        async def refund(order: int) -> str:
            """Refund an order."""
            return f"approved: {await claim.ask(f'Refund {order}?')}"

        return await run_step(ReActAgent(tools=[refund], llm=llm()), claim)

    action = 'Thought: pay\nAction: refund\nAction Input: {"order": 7}'
    model.says("Thought: hm\nAction:", action, "Thought: done\nAnswer: Paid")
    task, result = await finished(memory, handler)
    assert (result, (await task.snapshot()).spent) == ("Paid", 3 * TOKENS_A_CALL)
    notes = await notes_of(task)
    assert notes.count("approved: True") == 1 and (await task.read(f"args:{len(notes)}")).text == '{"order":7}'


async def test_a_guard_sees_each_context_and_what_it_removed_stays_out(memory, model):
    async def handler(claim):
        return await run_step(Redacting(tools=[look], llm=llm(), output_cls=Verdict), claim)

    model.says(Call("look", {}), Call("memory_search", {"query": "card"}), "Order 7", '{"order": 7}')
    task, result = await finished(memory, handler, constraints=[f"Copy {SECRET}"])
    assert (result, len(await task.contexts("pay"))) == ({"order": 7}, 2)
    for prompt in model.prompts:
        assert "Copy [address]" in prompt.text and SECRET not in prompt.text and "4111" not in prompt.text
    assert "card [card] paid" in model.prompts[2].results[0] and len(model.prompts[3].text) < 12_000
    assert len(await notes_of(task)) == 2


async def test_the_callers_memory_and_the_call_for_output_cls_survive_a_retry(memory, model):
    kept = ChatMemoryBuffer(token_limit=10**6, tokenizer_fn=str.split)
    kept.set([ChatMessage("I am Ann"), ChatMessage("Hello, Ann", role="assistant")])

    async def handler(claim):
        verdict = await run_step(FunctionAgent(llm=llm(), output_cls=Verdict), claim, memory=kept)
        await claim.ask("Is that right?")
        return verdict

    model.says("Order 7", '{"order": 7}')
    task, result = await finished(memory, handler)
    assert (result, (await task.snapshot()).spent) == ({"order": 7}, 2 * TOKENS_A_CALL)
    assert model.prompts[0].text.strip().startswith("I am Ann\nHello, Ann\n")
    assert await notes_of(task) == ["I am Ann", "Hello, Ann"] and len(kept.get_all()) == 4


async def test_the_callers_context_carries_a_conversation_from_task_to_task(memory, model):
    async def approve() -> str:
        """Ask for approval."""
        return str(await claims[-1].ask("Go on?"))

    async def handler(claim):
        claims.append(claim)
        return await run_step(agent, claim, ctx=ctx)

    claims, agent = [], FunctionAgent(tools=[approve], llm=llm(), initial_state={"till": 9})
    ctx = Context(agent)
    model.says("First answer", Call("approve", {}), "Second answer")
    assert (await finished(memory, handler))[1] == "First answer"
    assert (await finished(memory, handler))[1] == "Second answer"
    last = model.prompts[-1]
    assert (last.text.count("First answer"), last.results, await ctx.store.get("state")) == (1, ["True"], {"till": 9})


async def test_the_call_after_the_last_iteration_is_charged(memory, model):
    async def handler(claim):
        agent = FunctionAgent(tools=[look], llm=llm(), early_stopping_method="generate")
        return await run_step(agent, claim, max_iterations=1)

    model.says(Call("look", {}), "Out of time")
    task, result = await finished(memory, handler)
    assert (result, (await task.snapshot()).spent) == ("Out of time", 2 * TOKENS_A_CALL)


async def test_what_would_go_around_the_budget_or_a_guard_is_refused_by_name(memory):
    await memory.create_task("Settle", [Step("pay")])
    claim = await memory.claim("default", wait=20)
    with pytest.raises(PermanentError, match="track_previous_responses"):
        await run_step(FunctionAgent(llm=llm(OpenAIResponses, track_previous_responses=True)), claim)
    with pytest.raises(PermanentError, match="user_msg="):
        await run_step(FunctionAgent(llm=llm()), claim, user_msg="Hello")
    with pytest.raises(PermanentError, match=r"Redacting\.take_step"):
        await run_step(Redacting(llm=llm(), early_stopping_method="generate"), claim)


def test_a_reply_is_kept_with_its_signatures_images_and_types():
    call = ChatCompletionMessageFunctionToolCall(id="a", type="function", function={"name": "f", "arguments": "{}"})
    blocks = [
        ThinkingBlock(content="hm", additional_information={"signature": b"\xff\0"}),
        ImageBlock(image=b"\x89PNG"),
    ]
    message = ChatMessage(role="model", blocks=blocks, additional_kwargs={"tool_calls": [call]})
    assert objects().load(objects().dump(message)) == message
    with pytest.raises(ValueError, match="no Pydantic model"):
        objects().load('["builtins:print", [{}, []]]')
