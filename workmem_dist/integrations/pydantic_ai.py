"""Pydantic AI agents as crew agents."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, MemoryTool, Said, tool_call_of

try:
    from pydantic_ai import DeferredToolRequests, FunctionToolset, RunContext, Tool, messages
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise MissingExtra("the Pydantic AI adapter", "pydantic-ai", error) from None

__all__ = ["run_step"]


async def run_step(
    agent: AbstractAgent[Any, Any],
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    capabilities: Sequence[Any] = (),
    **options: Any,
) -> Any:
    """Runs the agent with `Agent.run`'s options, and returns its output."""
    bridge = Bridge(claim, budget, reply_tokens)
    memory = _WorkingMemory(bridge)
    result = await bridge.run(agent.run(bridge.request, capabilities=[*capabilities, memory], **options))
    # Tools may run beside the one that gives the output, with no model call after them.
    turns = _turns(result.all_messages(), bridge.request)
    await bridge.record(turn for turn in turns if turn.kind == "tool" and turn.name not in memory.output_tools)
    if isinstance(result.output, DeferredToolRequests):
        raise PermanentError("the agent stopped at a deferred tool, with no answer: ask people with `claim.ask`")
    return result.output


@dataclass
class _WorkingMemory(AbstractCapability[Any]):
    bridge: Bridge
    output_tools: set[str] = field(default_factory=set)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([_tool(tool) for tool in self.bridge.tools()])

    async def before_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        history, parameters = request_context.messages, request_context.model_request_parameters
        self.output_tools.update(tool.name for tool in parameters.output_tools)
        context = await self.bridge.context(_turns(history, self.bridge.request))
        system = [part for message in history for part in message.parts if isinstance(part, messages.SystemPromptPart)]
        sent = [*([messages.ModelRequest(system)] if system else []), *_converted(context.messages)]
        self._settle = await self.bridge.reserve(
            context.messages,
            [part.content for part in (*system, *(parameters.instruction_parts or ()))],
            [(tool.description, tool.parameters_json_schema) for tool in parameters.function_tools],
        )
        return replace(request_context, messages=sent)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[messages.ModelResponse]],
    ) -> messages.ModelResponse:
        response = await handler(request_context)
        await self._settle(response.usage.total_tokens)
        return response


def _tool(tool: MemoryTool) -> Tool[Any]:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    return Tool.from_schema(run, tool.name, tool.description, tool.parameters)


def _converted(chat: Iterable[dict[str, Any]]) -> Iterator[messages.ModelMessage]:
    name = ""
    for message in chat:
        if call := tool_call_of(message):
            call_id, name, arguments = call
            yield messages.ModelResponse([messages.ToolCallPart(name, arguments, call_id)])
        elif message["role"] == "tool":
            yield messages.ModelRequest([messages.ToolReturnPart(name, message["content"], message["tool_call_id"])])
        elif message["role"] == "assistant":
            yield messages.ModelResponse([messages.TextPart(message["content"])])
        else:
            yield messages.ModelRequest([messages.UserPromptPart(message["content"])])


def _turns(history: Iterable[messages.ModelMessage], request: str) -> Iterator[Said]:
    arguments = {}
    for part in (part for message in history for part in message.parts):
        if isinstance(part, messages.BaseToolCallPart):
            arguments[part.tool_call_id] = part.args
        elif isinstance(part, messages.BaseToolReturnPart):
            result = part.model_response_str()
            yield Said("tool", result, part.tool_name, arguments.get(part.tool_call_id), part.tool_call_id)
        elif isinstance(part, messages.RetryPromptPart):
            kind = "tool" if part.tool_name else "user"
            yield Said(kind, part.model_response(), part.tool_name, arguments.get(part.tool_call_id), part.tool_call_id)
        elif isinstance(part, messages.TextPart):
            yield Said("assistant", part.content)
        elif isinstance(part, messages.UserPromptPart) and part.content != request:
            yield Said("user", part.content)
