"""LangChain agents and graphs: guards across fresh starts, replay and streaming. The model runs in this process."""

import asyncio
import json
import operator
from typing import Annotated, Any

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    before_agent,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel, Field
from support import running

from workmem_dist import Crew, InvalidValue, PermanentError, Step, TaskFailed, testing
from workmem_dist.integrations.langchain import WorkingMemory, budgeted, run_step

pytestmark = pytest.mark.anyio
MAIL, TOKENS = "ann@example.com", 111
MANY, FEW = {"customers": {"count": 2000}}, {"customers": {"count": 1}}


class Model(BaseChatModel):
    """Each reply is a text, or the arguments of each call by its tool's name."""

    replies: list[Any]
    sent: list[Any] = Field(default_factory=list)
    streaming: bool = False
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[*map(convert_to_openai_tool, tools)])

    def _generate(self, messages, *_, **__):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, *_, **__):
        turn = len(self.sent)
        self.sent.append(messages)
        words, calls = (reply.split("|"), {}) if isinstance(reply := self.replies[turn], str) else ([], reply)
        yield from (ChatGenerationChunk(message=AIMessageChunk(word)) for word in words)
        chunks = [
            {"name": name, "args": json.dumps(args), "id": f"{name}{turn}", "index": place}
            for place, (name, args) in enumerate(calls.items())
        ]
        usage = {"input_tokens": 100, "output_tokens": 11, "total_tokens": TOKENS}
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=chunks, usage_metadata=usage))

    def texts(self):
        return ["\n".join(each.text for each in messages) for messages in self.sent]


def customers(count: int) -> str:
    """List customers."""
    return f"customer {MAIL}\n" * count


def run(agent, facts=None, **options):
    async def handler(claim):
        return await run_step(agent, claim, **options)

    return testing.run_agent(handler, facts=facts or {})


async def finished(memory, handler):
    """Says yes to each question."""
    task, crew = await memory.create_task("Settle", [Step("pay", role="clerk", retries=1)]), Crew()
    crew.agent("clerk")(handler)
    async with running(crew.work(memory)):
        async for event in task.events():
            if event.type == "step.waiting":
                await task.answer("pay", True)
    return (await task.wait()).results["pay"], task


def redacted(message):
    return message.model_copy(update={"content": message.text.replace(MAIL, "[REDACTED_EMAIL]")})


def redacting(kind):
    @wrap_model_call
    async def redact(request, handler):
        messages = [redacted(each) if each.type == kind else each for each in request.messages]
        return await handler(request.override(messages=[each.model_copy(update={"id": None}) for each in messages]))

    return redact


@before_agent
def at_the_door(state, _runtime):
    return {"messages": [*map(redacted, state["messages"])]}


def graph_of(model, tools, guard=None, act=None):
    async def think(state):
        return {"messages": [await model.bind_tools(tools).ainvoke(await budgeted(state["messages"]))]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", act or ToolNode(tools))
    graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.add_node("guard", guard).add_edge(START, "guard") if guard else graph.add_edge(START, "think")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("guard", "facts"),
    [
        (PIIMiddleware("email"), {"from": MAIL}),
        (at_the_door, {"from": MAIL}),
        (redacting("human"), {"from": MAIL}),
        (PIIMiddleware("email", apply_to_input=False, apply_to_tool_results=True), None),
        (redacting("tool"), None),
    ],
)
def test_a_guard_holds_across_fresh_starts(guard, facts, order):
    search = {"memory_search": {"query": "customer" if facts is None else "rope"}}
    model = Model(replies=[MANY, search, MANY, "Done"])
    middleware = [ModelRetryMiddleware(), *[guard, WorkingMemory()][::order]]
    outcome = run(create_agent(model, [customers], middleware=middleware), facts)
    assert outcome.result == "Done" and [len(model.sent[turn]) for turn in (0, 1, 3)] == [1, 1, 1]
    assert MAIL not in "".join(model.texts()) and "customer [REDACTED_EMAIL]" in model.texts()[-1]
    assert (MAIL in str(outcome.notes)) == bool(facts) and len(outcome.notes) == 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_middleware_that_only_reads_sees_all_that_is_sent(order):
    seen, model = [], Model(replies=[MANY, "Done"])

    @wrap_model_call
    async def read(request, handler):
        seen.extend(each.text for each in request.messages)
        return await handler(request)

    run(create_agent(model, [customers], middleware=[read, WorkingMemory()][::order]))
    assert "note:1" in model.texts()[1] and set(model.texts()) <= set(seen)


def test_what_a_middleware_sends_to_its_own_model_is_not_noted():
    judge, model = Model(replies=["Fine"] * 3), Model(replies=[MANY, "Done"])

    @wrap_model_call
    async def judged(request, handler):
        await judge.ainvoke(request.messages)
        return await handler(request)

    outcome = run(create_agent(model, [customers], middleware=[WorkingMemory(), judged, redacting("tool")]))
    assert MAIL in judge.texts()[1] and MAIL not in str([model.sent, outcome.notes])


@before_agent(can_jump_to=["end"])
def turn_away(state, _runtime):
    return {"jump_to": "end"} if MAIL in state["messages"][-1].text else None


@pytest.mark.parametrize(
    ("guard", "error"), [(PIIMiddleware("email", strategy="block"), PIIDetectionError), (turn_away, PermanentError)]
)
def test_a_guard_can_stop_a_fresh_start(guard, error):
    model = Model(replies=[MANY])
    with pytest.raises(error, match=r"email|turn_away"):
        run(create_agent(model, [customers], middleware=[WorkingMemory(), guard]))
    assert len(model.sent) == 1


def test_a_limit_on_calls_counts_across_fresh_starts():
    model = Model(replies=[MANY] * 5)
    run(create_agent(model, [customers], middleware=[WorkingMemory(), ModelCallLimitMiddleware(run_limit=3)]))
    assert len(model.sent) == 3


def redact_node(state):
    return {"messages": [*map(redacted, state["messages"])]}


def test_a_graphs_guard_node_gets_each_context_once_it_is_named():
    model = Model(replies=[MANY, MANY, "Done"])
    graph = graph_of(model, [customers], redact_node).add_edge("guard", "think").compile()
    with pytest.raises(InvalidValue, match="guards must be"):
        run(graph, guards=["ghost"])
    with pytest.raises(PermanentError, match=r"around guard.*guards="):
        run(graph)
    assert run(graph, guards=["guard"]).result == "Done"
    assert "REDACTED" in model.texts()[-1] and MAIL not in "".join(model.texts())


def test_a_graphs_tool_node_runs_the_memorys_tools():
    model = Model(replies=[{"memory_set_fact": {"key": "n", "value": "7"}}, "Done"])
    node = ToolNode([customers], awrap_tool_call=WorkingMemory().awrap_tool_call)
    assert list(run(graph_of(model, [customers], act=node).compile()).facts) == ["n"]


async def test_a_nodes_own_retry_is_replayed_too(memory):
    model = Model(replies=[None, "Done"])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=AttributeError)
    graph = StateGraph(MessagesState).add_node(think, retry_policy=policy).add_edge(START, "think").compile()

    async def handler(claim):
        return [await run_step(graph, claim), await claim.ask("Is it right?")]

    assert (await finished(memory, handler))[0] == ["Done", True] and len(model.sent) == 2


def test_a_guard_nodes_edge_can_stop_a_fresh_start():
    graph = graph_of(Model(replies=[MANY]), [customers], lambda _: None)
    graph.add_conditional_edges("guard", lambda state: MAIL in str(state), {True: END, False: "think"})
    with pytest.raises(PermanentError, match="did not let"):
        run(graph.compile(), guards=["guard"])


def test_an_agent_inside_a_graph_starts_afresh_through_the_guards_of_both():
    model = Model(replies=[MANY, FEW, "Done"])
    agent = create_agent(model, [customers], middleware=[WorkingMemory(), PIIMiddleware("word", detector="customer")])
    graph = StateGraph(MessagesState).add_sequence([redact_node, ("agent", agent)]).add_edge(START, "redact_node")
    assert run(graph.compile(), guards=["redact_node"]).result == "Done"
    assert "[REDACTED_WORD] [REDACTED_EMAIL]" in model.texts()[1] and len(model.sent[2]) == 3


def acting(claim, done):
    mailed = asyncio.Event()

    async def mail() -> str:
        """Send a mail."""
        done.append("mail")
        mailed.set()
        return "mail sent"

    async def refund(order: int) -> str:
        """Refund an order."""
        if not done:
            await mailed.wait()
        await claim.ask(f"Refund {order}?")
        done.append(order)
        return "refunded"

    return [customers, mail, refund]


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
@pytest.mark.parametrize("in_a_function", [False, True])
async def test_a_graph_replays_its_model_calls_and_tools(memory, saver, in_a_function):
    done, saver, model = [], saver(), Model(replies=[MANY, {"mail": {}, "refund": {"order": 7}}, "Done"])

    async def handler(claim):
        tools = acting(claim, done)

        async def act(state):
            return await ToolNode(tools, awrap_tool_call=WorkingMemory().awrap_tool_call).ainvoke(state)

        graph = graph_of(model, tools, redact_node, act if in_a_function else None).add_edge("guard", "think")
        options = {"config": {"configurable": {"thread_id": "ann"}}, "state": {"messages": [("system", MAIL)]}}
        return await run_step(graph.compile(saver), claim, guards=["guard"], **options)

    result, task = await finished(memory, handler)
    assert (result, done, (await task.snapshot()).spent) == ("Done", ["mail", 7], 3 * TOKENS)
    assert [each.type for each in model.sent[2]] == ["system", "human", "ai", "tool", "tool"]
    assert model.texts()[2].startswith(model.texts()[1]) and MAIL not in model.texts()[2]
    assert [(await task.read(f"note:{n}")).text for n in (2, 3)] == ["mail sent", "refunded"]


@pytest.mark.parametrize("blocks", [False, True])
async def test_a_node_is_stopped_before_it_runs_a_finished_tool_again(memory, blocks):
    done, model = [], Model(replies=[{"mail": {}}])

    async def handler(claim):
        tools = acting(claim, done)

        async def act(state):
            plain = tool("mail", description="Send a mail.")(lambda: done.append("mail"))
            plain.invoke({}) if blocks else await ToolNode(tools).ainvoke(state)
            await claim.ask("Go on?")

        return await run_step(graph_of(model, tools, act=act).compile(), claim)

    with pytest.raises(TaskFailed, match="tool 'mail' had finished"):
        await finished(memory, handler)
    assert done == ["mail"]


async def test_an_answer_is_not_taken_for_another_reply(memory):
    model = Model(replies=["Pay 7", "Pay 7000"])

    async def handler(claim):
        async def decide(state):
            reply = await model.ainvoke(state["messages"])
            await claim.ask("Do as the model says?")
            return {"messages": [reply]}

        return await run_step(StateGraph(MessagesState).add_node(decide).add_edge(START, "decide").compile(), claim)

    with pytest.raises(TaskFailed, match="another reply"):
        await finished(memory, handler)


async def test_structured_output_commands_and_a_callers_messages_are_replayed(memory):
    class Verdict(BaseModel):
        order: int

    class State(AgentState):
        seen: Annotated[list[int], operator.add]

    def look(runtime: ToolRuntime) -> Command:
        """Look at the order."""
        looks.append(True)
        return Command(update={"seen": [7], "messages": [ToolMessage(MAIL, tool_call_id=runtime.tool_call_id)]})

    looks, results, config = [], [], {"configurable": {"thread_id": "ann"}}
    model = Model(replies=[{"look": {}}, {"Verdict": {"order": 7}}])
    options = {"response_format": ToolStrategy(Verdict), "state_schema": State, "checkpointer": InMemorySaver()}
    agent = create_agent(model, [look], middleware=[WorkingMemory(), redacting("tool")], **options)

    async def handler(claim):
        results.append(await run_step(agent, claim, config=config, state={"messages": [HumanMessage("Be brief")]}))
        await claim.ask("Is it right?")
        await claim.ask("Are you sure?")

    await finished(memory, handler)
    state = (await agent.aget_state(config)).values
    assert (results, len(looks), len(model.sent)) == ([Verdict(order=7)] * 3, 1, 2)
    assert state["seen"] == [7] and [each.type for each in state["messages"]] == ["human"] * 2 + ["ai", "tool"] * 2


async def test_a_tool_whose_result_cannot_be_kept_is_not_run_again(memory):
    @tool(response_format="content_and_artifact")
    def connect() -> tuple:
        """Open a line."""
        return "open", object()

    agent = create_agent(Model(replies=[{"connect": {}}, "Done"]), [connect], middleware=[WorkingMemory()])

    async def handler(claim):
        await run_step(agent, claim)
        await claim.ask("Is it right?")

    with pytest.raises(TaskFailed, match="could not be kept"):
        await finished(memory, handler)


async def test_tokens_are_streamed_once_and_charged_once(memory):
    tokens, unended, model = [], set(), Model(replies=[MANY, "Order| 7"], streaming=True)

    class Listener(AsyncCallbackHandler):
        async def on_llm_new_token(self, token, **_):
            tokens.extend(filter(None, [token]))

        async def on_chat_model_start(self, *_, run_id, **__):
            unended.add(run_id)

        async def on_llm_end(self, _, *, run_id, **__):
            unended.remove(run_id)

        on_llm_error = on_llm_end

    async def handler(claim):
        agent = create_agent(model, [customers], middleware=[WorkingMemory()])
        result = await run_step(agent, claim, config={"callbacks": [Listener()]})
        await claim.ask("Is it right?")
        return result

    result, task = await finished(memory, handler)
    assert (result, tokens, (await task.snapshot()).spent) == ("Order 7", ["Order", " 7"], 2 * TOKENS)
    assert not unended


async def test_a_plain_function_node_is_charged_and_replayed(memory):
    model = Model(replies=["Done"])
    graph = StateGraph(MessagesState).add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})

    async def handler(claim):
        result = await run_step(graph.add_edge(START, "think").compile(), claim)
        await claim.ask("Is it right?")
        return result

    result, task = await finished(memory, handler)
    assert (result, (await task.snapshot()).spent) == ("Done", TOKENS)


def test_a_model_call_that_blocks_the_loop_is_refused():
    model = Model(replies=["Done"])

    async def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    with pytest.raises(PermanentError, match="ainvoke"):
        run(StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile())
    assert not model.sent
