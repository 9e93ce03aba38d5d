"""Pydantic AI agents as crew agents."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, MemoryTool, Said, Settle
from workmem_dist.integrations.replay import Codec, ReplayingBridge

try:
    from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, RunContext, Tool, messages
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise MissingExtra("the Pydantic AI adapter", "pydantic-ai", error) from None

__all__ = ["run_step"]

READING_HOOKS = ("process_history", "before_model_request", "wrap_model_request")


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
    bridge = ReplayingBridge(claim, budget, reply_tokens)
    memory = _WorkingMemory(bridge)
    bridge.guard = _guard_among([agent.root_capability, *capabilities])
    result = await bridge.run(agent.run(await bridge.opening(), capabilities=[*capabilities, memory], **options))
    # Tools may run beside the one that gives the output, with no model call after them.
    turns = _turns(result.all_messages())
    await bridge.record(turn for turn in turns if turn.kind == "tool" and turn.name not in memory.output_tools)
    if isinstance(result.output, DeferredToolRequests):
        raise PermanentError("the agent stopped at a deferred tool, with no answer: ask people with `claim.ask`")
    return result.output


@dataclass
class _WorkingMemory(AbstractCapability[Any]):
    bridge: ReplayingBridge
    unsettled: list[Settle] = field(default_factory=list)
    output_tools: set[str] = field(default_factory=set)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([_tool(tool) for tool in self.bridge.tools()])

    async def before_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        history, parameters = request_context.messages, request_context.model_request_parameters
        self.output_tools.update(tool.name for tool in parameters.output_tools)
        context, cut = await self.bridge.fit(history, _turns)
        system = [part for message in history for part in message.parts if isinstance(part, messages.SystemPromptPart)]
        sent = list(history[cut:])
        if context is not None:
            sent.insert(0, messages.ModelRequest([*system, messages.UserPromptPart(context)]))
        settle = await self.bridge.reserve(
            [(turn.content, turn.args) for turn in _turns(sent)],
            [part.content for part in (*system, *(parameters.instruction_parts or ()))],
            [(tool.description, tool.parameters_json_schema) for tool in parameters.function_tools],
        )
        self.unsettled.append(settle)
        return request_context if context is None else replace(request_context, messages=sent)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[messages.ModelResponse]],
    ) -> messages.ModelResponse:
        async def call() -> messages.ModelResponse:
            response = await handler(request_context)
            if self.unsettled:
                await self.unsettled.pop()(response.usage.total_tokens)
            return response

        return await self.bridge.model_call(_turns(request_context.messages), call, _RESPONSES)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        tool_def: Any,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        return await self.bridge.call([call.tool_call_id, call.tool_name], lambda: handler(args), _RESULTS)


def _dump(message: messages.ModelMessage) -> str:
    return messages.ModelMessagesTypeAdapter.dump_json([message]).decode()


def _load(stored: str) -> Any:
    return messages.ModelMessagesTypeAdapter.validate_json(stored)[0]


def _dump_result(result: Any) -> str | None:
    if isinstance(result, messages.ToolReturn):
        return None
    return _dump(messages.ModelRequest([messages.ToolReturnPart("tool", result)]))


_RESPONSES = Codec(_dump, _load)
_RESULTS = Codec(_dump_result, lambda stored: _load(stored).parts[0].content)


def _tool(tool: MemoryTool) -> Tool[Any]:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    return Tool.from_schema(run, tool.name, tool.description, tool.parameters)


def _guard_among(capabilities: Iterable[Any]) -> str | None:
    """Names a capability that reads the messages before this adapter does, beyond those that every agent has."""
    found: list[Any] = []
    standard: list[Any] = []
    Agent().root_capability.apply(standard.append)
    for capability in capabilities:
        if not isinstance(capability, AbstractCapability):
            return "a capability that a function makes"
        capability.apply(found.append)
    for kind in map(type, found):
        reads = any(getattr(kind, hook, None) is not getattr(AbstractCapability, hook, None) for hook in READING_HOOKS)
        if reads and kind not in map(type, standard):
            return f"the capability {kind.__name__}"
    return None


def _turns(history: Iterable[messages.ModelMessage]) -> Iterator[Said]:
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
        elif isinstance(part, messages.UserPromptPart):
            yield Said("user", part.content)
