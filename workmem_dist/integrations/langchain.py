"""LangChain agents and LangGraph graphs as crew agents."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, Said, Settle

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.callbacks import AsyncCallbackHandler
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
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
    bridge = Bridge(claim, budget, reply_tokens)
    start = {**(state or {}), "messages": [HumanMessage(await bridge.opening(), id=OPENING_ID)]}

    async def invoke() -> Any:
        _bridge.set(bridge)
        return await graph.ainvoke(start, merge_configs(config, {"callbacks": [_Meter(bridge)]}), **options)

    ended = await bridge.run(invoke())
    if ended.get("__interrupt__"):
        raise PermanentError("the graph stopped at an interrupt, with no answer: ask people with `claim.ask`")
    await bridge.record(turn for turn in _turns(ended["messages"]) if turn.kind == "tool")
    structured = ended.get("structured_response")
    return str(ended["messages"][-1].text) if structured is None else structured


async def budgeted(messages: Sequence[BaseMessage]) -> list[Any]:
    """For a graph's own node: its system messages, then the context. Outside a step, the messages as they are."""
    if not (bridge := _bridge.get()):
        return list(messages)
    context = await bridge.context(_turns(messages))
    plain = [{**message, "content": message["content"] or ""} for message in context.messages]
    return [*(message for message in messages if message.type == "system"), *convert_to_messages(plain)]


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
    """Middleware for `create_agent`: each model call gets a fresh context and the memory's tools."""

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        messages = await budgeted(request.messages)
        return await handler(request.override(messages=messages, tools=[*request.tools, *memory_tools()]))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        ours = next((tool for tool in memory_tools() if tool.name == request.tool_call["name"]), None)
        return await handler(request.override(tool=ours) if ours else request)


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
        elif isinstance(message, HumanMessage) and message.id != OPENING_ID:
            yield Said("user", message.content)
