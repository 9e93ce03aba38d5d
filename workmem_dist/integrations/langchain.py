"""LangChain agents and LangGraph graphs as crew agents."""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, UNNOTED, Bridge, Said, Settle
from workmem_dist.integrations.replay import Codec, ReplayingBridge

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.callbacks import AsyncCallbackHandler
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        ToolMessage,
        message_to_dict,
        messages_from_dict,
    )
    from langchain_core.outputs import LLMResult
    from langchain_core.runnables import Runnable, RunnableConfig
    from langchain_core.runnables.config import merge_configs
    from langchain_core.tools import StructuredTool
except ImportError as error:
    raise MissingExtra("the LangChain adapter", "langchain", error) from None

__all__ = ["WorkingMemory", "budgeted", "memory_tools", "run_step"]

OPENING_ID = "workmem-opening"
_bridge: ContextVar[Bridge | None] = ContextVar("bridge", default=None)


async def run_step(
    graph: Runnable[Any, Any],
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    state: dict[str, Any] | None = None,
    config: RunnableConfig | None = None,
    **options: Any,
) -> Any:
    """Runs a graph whose state has `messages`, and returns its structured response or its last message's text."""
    # A graph's own nodes call their models out of the adapter's reach.
    bridge = (ReplayingBridge if _is_made_by_create_agent(graph) else Bridge)(claim, budget, reply_tokens)
    if guards := [node for node in getattr(graph, "nodes", ()) if node.endswith((".before_agent", ".before_model"))]:
        bridge.guard = f"the middleware {guards[0]}"
    opening = HumanMessage(await bridge.opening(), id=f"{OPENING_ID} {claim.task_id} {claim.step.id} {uuid4().hex}")
    start = {**(state or {}), "messages": [*(state or {}).get("messages", ()), opening]}

    async def invoke() -> Any:
        _bridge.set(bridge)
        return await graph.ainvoke(start, merge_configs(config, {"callbacks": [_Meter(bridge)]}), **options)

    ended = await bridge.run(invoke())
    if ended.get("__interrupt__"):
        raise PermanentError("the graph stopped at an interrupt, with no answer: ask people with `claim.ask`")
    await bridge.record(turn for turn in _turns(_without_earlier_attempts(ended["messages"])) if turn.kind == "tool")
    structured = ended.get("structured_response")
    return str(ended["messages"][-1].text) if structured is None else structured


async def budgeted(messages: Sequence[BaseMessage]) -> list[Any]:
    """For a graph's own node: the messages while they fit, and then its system messages and a fresh start."""
    if not (bridge := _bridge.get()):
        return list(messages)
    messages = _without_earlier_attempts(messages)
    context, cut = await bridge.fit(messages, _turns)
    if context is None:
        return messages
    return [
        *(message for message in messages[:cut] if message.type == "system"),
        HumanMessage(context),
        *messages[cut:],
    ]


def _without_earlier_attempts(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A checkpointer keeps them, perhaps with a call that has no result, and this attempt's context tells of them."""
    last = {str(each.id).rpartition(" ")[0]: place for place, each in enumerate(messages) if _is_opening(each)}
    kept, is_current = [], True
    for place, message in enumerate(messages):
        if _is_opening(message):
            is_current = place in last.values()
        if is_current:
            kept.append(message)
    return kept


def _is_opening(message: BaseMessage) -> bool:
    return str(message.id).startswith(OPENING_ID)


def memory_tools() -> list[StructuredTool]:
    """The memory's tools for the step that is running, and none outside one."""

    def by_keyword(call: Callable[[dict[str, Any]], Awaitable[str]]) -> Callable[..., Awaitable[str]]:
        async def run(**args: Any) -> str:
            return await call(args)

        return run

    bridge = _bridge.get()
    return [
        StructuredTool(name=name, description=description, args_schema=parameters, coroutine=by_keyword(call))
        for name, description, parameters, call in (bridge.tools() if bridge else ())
    ]


class WorkingMemory(AgentMiddleware):
    """Middleware for `create_agent`: each model call keeps to the budget and gets the memory's tools."""

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if (bridge := _bridge.get()) and request.messages != request.state["messages"]:
            bridge.guard = "a middleware that changes the messages before WorkingMemory, which should come first"

        async def call() -> ModelResponse:
            messages = await budgeted(request.messages)
            return await handler(request.override(messages=messages, tools=[*request.tools, *memory_tools()]))

        if not isinstance(bridge, ReplayingBridge):
            return await call()
        return await bridge.model_call(_turns(_without_earlier_attempts(request.messages)), call, _RESPONSES)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        ours = next((tool for tool in memory_tools() if tool.name == request.tool_call["name"]), None)
        call = partial(handler, request.override(tool=ours) if ours else request)
        if not isinstance(bridge := _bridge.get(), ReplayingBridge):
            return await call()
        return await bridge.call([request.tool_call["id"], request.tool_call["name"]], call, _RESULTS)


def _is_made_by_create_agent(graph: Runnable[Any, Any]) -> bool:
    config = getattr(graph, "config", None) or {}
    return bool(config.get("metadata", {}).get("ls_integration") == "langchain_create_agent")


def _dump(messages: Sequence[BaseMessage]) -> str:
    """Without ids: a message with the id of one in a checkpoint would take that one's place."""
    return json.dumps([message_to_dict(message.model_copy(update={"id": None})) for message in messages])


_RESPONSES = Codec(
    lambda response: _dump(response.result) if response.structured_response is None else None,
    lambda stored: ModelResponse(messages_from_dict(json.loads(stored))),
)
_RESULTS = Codec(
    lambda result: _dump([result]) if isinstance(result, ToolMessage) else None,
    lambda stored: messages_from_dict(json.loads(stored))[0],
)


class _Meter(AsyncCallbackHandler):
    """A callback sees every chat model in the graph, also those inside tools."""

    raise_error = True

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._open: dict[UUID, Settle] = {}

    async def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        tools = details.get("invocation_params", {}).get("tools")
        self._open[run_id] = await self._bridge.reserve([each.content for each in messages[0]], tools)

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if settle := self._open.pop(run_id, None):
            message = getattr(response.generations[0][0], "message", None)
            await settle((getattr(message, "usage_metadata", None) or {}).get("total_tokens"))


def _turns(messages: Sequence[BaseMessage]) -> Iterator[Said]:
    calls: dict[str | None, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in (*message.tool_calls, *message.invalid_tool_calls)}
            yield Said("assistant", str(message.text))
        elif isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id, {})
            yield Said("tool", message.content, call.get("name"), call.get("args"), message.tool_call_id)
        elif isinstance(message, HumanMessage):
            yield Said(UNNOTED if _is_opening(message) else "user", message.content)
