"""After an answer or a failure, finished model calls and tools are not repeated."""

import asyncio

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai import Agent, ModelHTTPError
from scripted_model import TOKENS_A_CALL, Call
from support import running

from workmem_dist import Crew, NotFound, Step
from workmem_dist.integrations import langchain, openai_agents, pydantic_ai

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("local_model")]


def with_langchain(tools, claim, checkpointer):
    agent = create_agent(
        "openai:gpt-4.1-mini", tools, middleware=[langchain.WorkingMemory()], checkpointer=checkpointer
    )
    return langchain.run_step(agent, claim, config={"configurable": {"thread_id": "ann"}})


def with_openai_agents(tools, claim, _checkpointer, use_responses=True):
    agent = agents.Agent(name="Clerk", model="gpt-4.1-mini", tools=[*map(agents.function_tool, tools)])
    config = agents.RunConfig(model_provider=agents.OpenAIProvider(use_responses=use_responses), tracing_disabled=True)
    return openai_agents.run_step(agent, claim, run_config=config)


def with_openai_agents_on_chat(*given):
    return with_openai_agents(*given, use_responses=False)


def with_pydantic_ai(tools, claim, _checkpointer):
    return pydantic_ai.run_step(Agent("openai:gpt-4.1-mini", tools=tools), claim)


RUNS = [with_langchain, with_openai_agents, with_openai_agents_on_chat, with_pydantic_ai]


@pytest.mark.parametrize("run_step", RUNS)
async def test_the_approved_call_runs_and_the_mail_beside_it_goes_once(memory, model, run_step):
    done, mailed, saver = [], asyncio.Event(), InMemorySaver()

    async def handler(claim):
        async def orders() -> str:
            """List the orders."""
            done.append("list")
            await claim.increment("lists")
            return "an order\n" * 3000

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

        return await run_step([orders, mail, refund], claim, saver)

    model.says(Call("orders", {}), [Call("mail", {}), Call("refund", {"order": 4217})], "Done")
    task = await memory.create_task("Settle", [Step("pay", role="clerk", retries=0)])
    crew = Crew()
    crew.agent("clerk")(handler)
    async with running(crew.work(memory)):
        async for event in task.events():
            if event.type == "step.waiting":
                await task.answer("pay", True)
    outcome = await task.wait()
    assert (outcome.results, outcome.facts, done) == ({"pay": "Done"}, {"lists": 1}, ["list", "mail", 4217])
    _, afresh, last = model.prompts
    assert last.text.startswith(afresh.text) and last.results == ["mail sent", "refunded"]
    assert (await task.snapshot()).spent == 3 * TOKENS_A_CALL
    assert [(await task.read(f"note:{n}")).text for n in (2, 3)] == last.results


@pytest.mark.parametrize("run_step", RUNS)
async def test_a_retry_repeats_only_the_call_that_failed(memory, model, run_step):
    looked, saver, crew = [], InMemorySaver(), Crew()

    def look() -> str:
        """Look at the order."""
        looked.append(True)
        return "it is disputed"

    @crew.agent("clerk")
    async def handler(claim):
        return await run_step([look], claim, saver)

    model.says(Call("look", {}), None, "Done")  # None is no reply, so the server refuses.
    task = await memory.create_task("Settle", [Step("pay", role="clerk", retries=1)])
    async with running(crew.work(memory)):
        assert (await task.wait()).results == {"pay": "Done"}
    _, failed, last = model.prompts
    assert (last.text, len(looked), (await task.snapshot()).spent) == (failed.text, 1, 2 * TOKENS_A_CALL)
    assert (await task.read("note:1")).text == "it is disputed"
    with pytest.raises(NotFound):
        await task.read("note:2")


@pytest.mark.parametrize("run_step", RUNS)
async def test_a_constraint_that_is_added_during_a_run_reaches_the_next_model_call(memory, model, run_step):
    task = await memory.create_task("Tidy up", [Step("tidy")])

    async def look() -> str:
        """Look around."""
        await task.constrain("Delete nothing")
        return "some files"

    model.says(Call("look", {}), "Done")
    assert await run_step([look], await memory.claim("default", wait=20), InMemorySaver()) == "Done"
    assert ["Delete nothing" in prompt.text for prompt in model.prompts] == [False, True]


async def ignore(*_):
    pass


def streamed_langchain(claim):
    model = init_chat_model("openai:gpt-4.1-mini", streaming=True)
    return langchain.run_step(create_agent(model, middleware=[langchain.WorkingMemory()]), claim)


def streamed_openai_agents(claim):
    config = agents.RunConfig(model_provider=agents.OpenAIProvider(), tracing_disabled=True)
    agent = agents.Agent(name="Clerk", model="gpt-4.1-mini")
    return openai_agents.run_step(agent, claim, run_config=config, on_event=ignore)


def streamed_pydantic_ai(claim):
    return pydantic_ai.run_step(Agent("openai:gpt-4.1-mini"), claim, event_stream_handler=ignore)


@pytest.mark.parametrize("run_step", [streamed_langchain, streamed_openai_agents, streamed_pydantic_ai])
async def test_a_stream_that_is_turned_away_costs_nothing(memory, model, run_step):
    task = await memory.create_task("Tidy up", [Step("tidy")])
    model.says()
    with pytest.raises((openai.BadRequestError, ModelHTTPError)):
        await run_step(await memory.claim("default", wait=20))
    assert (await task.snapshot()).spent == 0
