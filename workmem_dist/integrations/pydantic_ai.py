"""Pydantic AI agents as crew agents."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.after_guards import AfterGuardsBridge, Reply
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, MemoryTool, Said, settling_errors
from workmem_dist.integrations.replay import Codec

try:
    from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, ModelRequestNode, RunContext, Tool, messages
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ModelRetry, ToolFailed, ToolFailedError, ToolRetryError
    from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestContext, ModelRequestParameters
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_core import to_jsonable_python
except ImportError as error:
    raise MissingExtra("the Pydantic AI adapter", "pydantic-ai", error) from None

__all__ = ["run_step"]

READING_HOOKS = ("process_history", "before_model_request", "prepare_model_request", "wrap_model_request")
# Settings that keep a history at the provider, with the values that do not. "auto" follows the run's own messages.
SERVER_HISTORY: dict[str, list[Any]] = {"openai_conversation_id": [None], "openai_previous_response_id": [None, "auto"]}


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
    bridge = AfterGuardsBridge(claim, budget, reply_tokens)
    memory = _WorkingMemory(bridge)
    opening = await bridge.begin(_turns(options.get("message_history") or ()))
    result = await bridge.run(agent.run(opening, capabilities=[_Replay(bridge), *capabilities, memory], **options))
    if not memory.is_guarded:  # Tools may run beside the one that gives the output, with no request after them.
        turns = _turns(result.all_messages())
        await bridge.record(turn for turn in turns if turn.kind == "tool" and turn.name not in memory.output_tools)
    if isinstance(result.output, DeferredToolRequests):
        raise PermanentError("the agent stopped at a deferred tool, with no answer: ask people with `claim.ask`")
    return result.output


class _FreshStart(Exception):
    """Gives up a request that does not fit, so that one with a context goes through every hook from the start."""


@dataclass
class _WorkingMemory(AbstractCapability[Any]):
    """Stands last, where a request has passed the agent's guards."""

    bridge: AfterGuardsBridge
    output_tools: set[str] = field(default_factory=set)
    is_guarded: bool = False
    context: str | None = None  # Of the fresh start under way. Its error, which is traced, must not hold it.

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([_tool(tool) for tool in self.bridge.tools()])

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.is_guarded = _one_with(READING_HOOKS, ctx) is not None
        if name := _one_with(["get_wrapper_model"], ctx):  # What it takes out of a request is never seen here.
            self.bridge.guard, self.bridge.keeps_notes = f"the wrapper model of the capability {name}", False

    async def prepare_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        settings: Any = request_context.model_settings or {}
        for name, allowed in SERVER_HISTORY.items():
            if settings.get(name) not in allowed:
                raise PermanentError(f"{name} keeps a history that no budget holds: pass `message_history=` instead")
        self.output_tools.update(tool.name for tool in request_context.model_request_parameters.output_tools)
        if self.context is not None:
            self.context = None
        elif request_context.attempt == 1:
            self.context = await self.bridge.afresh(_turns(request_context.messages))
            if self.context is not None:
                raise _FreshStart
        return request_context

    async def on_node_run_error(self, ctx: RunContext[Any], *, node: Any, error: Exception) -> Any:
        if self.context is None or not isinstance(error, _FreshStart):
            raise error
        request = messages.ModelRequest([*_system_parts(ctx.messages), messages.UserPromptPart(self.context)])
        ctx.messages.clear()
        return ModelRequestNode(request)


@dataclass
class _Replay(AbstractCapability[Any]):
    """Stands first, so that a tool's result is kept as the agent's hooks have left it."""

    bridge: AfterGuardsBridge

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _ReplayedModel(model, self.bridge)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        tool_def: Any,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        async def run() -> Any:
            try:
                return await handler(args)
            except (ModelRetry, ToolRetryError, ToolFailed, ToolFailedError) as error:
                return _Refusal(error)

        result = await self.bridge.call([call.tool_call_id, call.tool_name], run, _RESULTS)
        if isinstance(result, _Refusal):
            raise result.error
        return result


@dataclass
class _Refusal:
    """An error that the model is shown. It is kept like a result, as later replies rest on it."""

    error: Exception


class _ReplayedModel(WrapperModel):
    def __init__(self, wrapped: Model, bridge: AfterGuardsBridge) -> None:
        super().__init__(wrapped)
        self._bridge = bridge

    async def request(
        self, messages: list[Any], model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> Any:
        async with self._reply(messages, model_request_parameters) as reply:
            if reply.settle:
                async with settling_errors(reply.settle):
                    reply.value = await self.wrapped.request(messages, model_settings, model_request_parameters)
                await reply.settle(reply.value.usage.total_tokens)
        return reply.value

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[Any],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[Any]:
        parameters = model_request_parameters
        async with self._reply(messages, parameters) as reply:
            if reply.settle:
                async with AsyncExitStack() as stack:
                    async with settling_errors(reply.settle):
                        request = self.wrapped.request_stream(messages, model_settings, parameters, run_context)
                        stream = await stack.enter_async_context(request)
                    yield stream
                reply.value = stream.get()
                await reply.settle(reply.value.usage.total_tokens)
            else:
                _, parameters = self.wrapped.prepare_request(model_settings, parameters)
                yield CompletedStreamedResponse(reply.value, model_request_parameters=parameters, replay_events=True)

    def _reply(self, sent: list[Any], parameters: ModelRequestParameters) -> AbstractAsyncContextManager[Reply]:
        return self._bridge.reply(
            _RESPONSES,
            [(turn.content, turn.args) for turn in _turns(sent)],
            [part.content for part in (*_system_parts(sent), *(parameters.instruction_parts or ()))],
            [(tool.description, tool.parameters_json_schema) for tool in parameters.function_tools],
        )


def _dump(message: messages.ModelMessage) -> str:
    return messages.ModelMessagesTypeAdapter.dump_json([message]).decode()


def _load(stored: str) -> Any:
    return messages.ModelMessagesTypeAdapter.validate_json(stored)[0]


def _dump_result(result: Any) -> str:
    if isinstance(result, _Refusal):
        return json.dumps(
            ["failed" if isinstance(result.error, ToolFailed | ToolFailedError) else "retry", str(result.error)]
        )
    whole = result if isinstance(result, messages.ToolReturn) else messages.ToolReturn(result)
    metadata = to_jsonable_python(whole.metadata, fallback=str, bytes_mode="base64")
    parts: list[Any] = [messages.ToolReturnPart("tool", whole.return_value, metadata=metadata)]
    if whole.content is not None:
        parts.append(messages.UserPromptPart(whole.content))
    return json.dumps(["whole" if whole is result else "value", _dump(messages.ModelRequest(parts)), whole.tools])


def _load_result(stored: str) -> Any:
    kind, text, *tools = json.loads(stored)
    if kind in ("failed", "retry"):
        return _Refusal(ToolFailed(text) if kind == "failed" else ModelRetry(text))
    returned, *extra = _load(text).parts
    if kind == "value":
        return returned.content
    content = extra[0].content if extra else None
    return messages.ToolReturn(returned.content, content=content, metadata=returned.metadata, tools=tools[0])


_RESPONSES = Codec(_dump, _load)
_RESULTS = Codec(_dump_result, _load_result)


def _tool(tool: MemoryTool) -> Tool[Any]:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    return Tool.from_schema(run, tool.name, tool.description, tool.parameters)


def _one_with(hooks: Sequence[str], ctx: RunContext[Any]) -> str | None:
    """Names a capability of the run that has one of these hooks, beyond those that every agent has."""
    found: list[Any] = []
    standard: list[Any] = []
    assert ctx.root_capability
    ctx.root_capability.apply(found.append)
    Agent().root_capability.apply(standard.append)
    for kind in map(type, found):
        has_one = any(getattr(kind, hook) is not getattr(AbstractCapability, hook) for hook in hooks)
        if has_one and kind not in (_WorkingMemory, _Replay, *map(type, standard)):
            return kind.__name__
    return None


def _system_parts(history: Iterable[messages.ModelMessage]) -> list[messages.SystemPromptPart]:
    return [part for message in history for part in message.parts if isinstance(part, messages.SystemPromptPart)]


def _turns(history: Iterable[messages.ModelMessage]) -> Iterator[Said]:
    arguments = {}
    for part in (part for message in history for part in message.parts):
        if isinstance(part, messages.BaseToolCallPart):
            arguments[part.tool_call_id] = part.args
        elif isinstance(part, messages.BaseToolReturnPart):
            result = part.model_response_str()
            yield Said("tool", result, part.tool_name, arguments.get(part.tool_call_id), part.tool_call_id)
        elif isinstance(part, messages.RetryFeedbackPart):
            yield Said("user", part.content)
        elif isinstance(part, messages.TextPart):
            yield Said("assistant", part.content)
        elif isinstance(part, messages.UserPromptPart):
            items = [part.content] if isinstance(part.content, str) else part.content
            yield Said("user", "\n".join(map(_text_of_item, items)))


def _text_of_item(item: Any) -> str:
    """An image's bytes would take the whole budget, and make a note that nobody can read."""
    if isinstance(item, messages.TextContent):
        return item.content
    return item if isinstance(item, str) else f"[{item.kind}]"
