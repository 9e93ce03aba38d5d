"""What an agent or a graph's own node uses: the budget and the memory's tools."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import BaseMessage
from langchain_core.tools import StructuredTool

from workmem_dist.integrations.bridge import digest
from workmem_dist.integrations.langchain.history import turns_beside_context
from workmem_dist.integrations.langchain.work import Work, running


async def budgeted(messages: Sequence[BaseMessage]) -> list[Any]:
    """For a graph's own node: what to send in its next model call, which is then held to the budget."""
    return work.prepare(messages) if (work := running.get()) else list(messages)


def memory_tools() -> list[StructuredTool]:
    """The memory's tools for the step that is running, and none outside one."""

    def by_keyword(call: Callable[[dict[str, Any]], Awaitable[str]]) -> Callable[..., Awaitable[str]]:
        async def run(**args: Any) -> str:
            return await call(args)

        return run

    work = running.get()
    return [
        StructuredTool(name=name, description=description, args_schema=parameters, coroutine=by_keyword(call))
        for name, description, parameters, call in (work.bridge.tools() if work else ())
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
        if not (work := running.get()):
            return await handler(request)
        tools = [*request.tools, *memory_tools()]
        messages: list[Any] = work.prepare(request.messages, [each.name for each in tools if hasattr(each, "name")])
        response = await handler(request.override(messages=messages, tools=tools))
        if work.request and not work.bridge.fits(turns_beside_context(work.request)):
            work.bridge.refuse(
                "the agent's messages pass the budget in a model call that offers none of its tools, so WorkingMemory "
                "cannot tell that call from a middleware's own: keep a tool in it, or give run_step a larger budget"
            )
        return response

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        name = request.tool_call["name"]
        ours = next((tool for tool in memory_tools() if tool.name == name), None)
        call = partial(handler, request.override(tool=ours) if ours else request)
        # A node's own model would make another call in the next attempt, for which no result is kept.
        if not (work := running.get()) or not work.is_open or work.has_called_a_model:
            return await call()
        key = f"tool {digest([work.key, request.tool_call])}"
        return await Work(work.bridge, f"the tool {name!r}", key, work.messages).kept(call)
