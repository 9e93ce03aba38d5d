"""Copies of the OpenAI Agents SDK's models and tools that go through memos."""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from agents import (
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    Model,
    ModelResponse,
    RunConfig,
    ShellResult,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolOutputFileContent,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    ToolOutputImage,
    ToolOutputText,
    Usage,
)
from openai.types.responses import Response, ResponseCompletedEvent
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from workmem_dist.errors import PermanentError
from workmem_dist.integrations.after_guards import AfterGuardsBridge, Reply
from workmem_dist.integrations.bridge import Settle, settling_errors
from workmem_dist.integrations.replay import Codec

EDITS = ("create_file", "update_file", "delete_file")
TYPED_RESULTS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (ShellResult, ApplyPatchResult, ToolOutputText, ToolOutputImage, ToolOutputFileContent)
}


def altered(original: Any, **attributes: Any) -> Any:
    vars(twin := copy.copy(original)).update(attributes)
    return twin


async def awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def with_models(config: RunConfig, change: Callable[[Any], Any]) -> RunConfig:
    provider = altered(config.model_provider, get_model=lambda name: change(config.model_provider.get_model(name)))
    changed: RunConfig = altered(config, model=change(config.model), model_provider=provider)
    return changed


def charged_model(bridge: AfterGuardsBridge, model: Any) -> Any:
    """For an agent inside a tool, whose calls are replayed with that tool's result."""

    async def get_response(**request: Any) -> ModelResponse:
        return await _response(model, request, await bridge.reserve(*_sent(**request)))

    return altered(model, get_response=get_response) if isinstance(model, Model) else model


async def _response(model: Model, request: dict[str, Any], settle: Settle) -> ModelResponse:
    async with settling_errors(settle):
        response = await model.get_response(**request)
    await settle(response.usage.total_tokens)
    return response


def replayed_model(bridge: AfterGuardsBridge, model: Any) -> Any:
    async def get_response(**request: Any) -> Any:
        async with bridge.reply(_RESPONSES, *_sent(**request)) as reply:
            if reply.settle:
                reply.value = await _response(model, request, reply.settle)
        return reply.value

    async def stream_response(*request: Any, **options: Any) -> AsyncIterator[Any]:
        """The last event waits for the memo, as the SDK acts on it."""
        last, items = None, []
        with suppress(_Unfinished):
            async with bridge.reply(_RESPONSES, *_sent(*request, **options)) as reply:
                if reply.settle:
                    events = model.stream_response(*request, **options)
                    async with settling_errors(reply.settle), aclosing(events):
                        async for event in events:
                            if event.type == "response.output_item.done":
                                items.append(event.item)
                            if event.type in ("response.completed", "response.incomplete", "response.failed"):
                                last = event
                                await reply.settle(event.response.usage and event.response.usage.total_tokens)
                            else:
                                yield event
                    if last is None or last.type != "response.completed":
                        raise _Unfinished
                    reply.value = ModelResponse([], Usage(), last.response.id)
                    reply.value.output = last.response.output or items
                else:
                    last = _completed(reply)
        if last:
            yield last

    if not isinstance(model, Model):
        return model
    return altered(model, get_response=get_response, stream_response=stream_response)


class _Unfinished(Exception):
    """Keeps a stream that failed out of the memos. The SDK raises its own error for it."""


def _sent(system_instructions: Any, input: Any, model_settings: Any, tools: Any, *_: Any, **__: Any) -> list[Any]:
    schemas = [(tool.description, tool.params_json_schema) for tool in tools if isinstance(tool, FunctionTool)]
    return [system_instructions, input, schemas]


def _completed(reply: Reply) -> ResponseCompletedEvent:
    response = Response.model_construct(id=reply.value.response_id, status="completed")
    response.output = reply.value.output
    event = ResponseCompletedEvent.model_construct(type="response.completed", response=response, sequence_number=0)
    return Model.with_turn_decision(event, end_turn=reply.value.end_turn)


def _dump_response(response: ModelResponse) -> str:
    items = [
        item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) for item in response.output
    ]
    return json.dumps([items, response.response_id, response.end_turn])


def _load_response(stored: str) -> ModelResponse:
    items, response_id, end_turn = json.loads(stored)
    if any(item.get("type") == "computer_call" for item in items):
        raise PermanentError("a ComputerTool's actions cannot be replayed, and would be done twice: redo the step")
    response = ModelResponse([], Usage(), response_id, end_turn=end_turn)
    response.output = Response.model_construct(output=items).output  # Unchecked, as the SDK took them at first.
    return response


def replayed_tool(bridge: AfterGuardsBridge, tool: Any, inner_config: RunConfig) -> Any:
    """`inner_config` is for an agent that runs inside the tool."""

    def kept(function: Callable[..., Any], call_id: Callable[..., Any]) -> Callable[..., Any]:
        async def call(*args: Any) -> Any:
            return await bridge.call([call_id(*args), tool.name], lambda: awaited(function(*args)), _RESULTS)

        return call

    if isinstance(tool, FunctionTool):
        return _replayed_function(bridge, tool, inner_config)
    if isinstance(tool, CustomTool):
        return altered(tool, on_invoke_tool=kept(tool.on_invoke_tool, lambda context, _: context.tool_call_id))
    if isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
        return altered(tool, executor=kept(tool.executor, lambda request: request.data.call_id))
    if isinstance(tool, ApplyPatchTool):
        edits = {name: kept(getattr(tool.editor, name), lambda edit: [edit.call_id, edit.path]) for name in EDITS}
        return altered(tool, editor=type("Editor", (), {name: staticmethod(edit) for name, edit in edits.items()})())
    return tool


def _replayed_function(bridge: AfterGuardsBridge, tool: FunctionTool, inner_config: RunConfig) -> Any:
    """Output guardrails run inside the memo: a replay could not give them the very object that the tool returned."""
    verdicts: dict[str, list[ToolGuardrailFunctionOutput]] = {}
    guardrails = tool.tool_output_guardrails or []

    async def invoke(context: Any, args: str) -> Any:
        async def call() -> tuple[Any, list[ToolGuardrailFunctionOutput]]:
            context.run_config = inner_config
            output, given = await tool.on_invoke_tool(context, args), []
            for guardrail in guardrails:
                given.append(await guardrail.run(ToolOutputGuardrailData(context, context.agent, output)))
                if given[-1].behavior["type"] != "allow":
                    break
            return output, given

        output, verdicts[context.tool_call_id] = await bridge.call([context.tool_call_id, tool.name], call, _JUDGED)
        return output

    def repeated(guardrail: ToolOutputGuardrail[Any]) -> ToolOutputGuardrail[Any]:
        async def verdict(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
            given = verdicts.get(data.context.tool_call_id)
            return given.pop(0) if given else await guardrail.run(data)  # The SDK words a timeout itself.

        return ToolOutputGuardrail(verdict, guardrail.get_name())

    return altered(tool, on_invoke_tool=invoke, tool_output_guardrails=list(map(repeated, guardrails)))


class _Shown(dict[str, Any]):
    """Stands for an object of the program's own: it has its fields, and the text that the model was shown."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text

    def __str__(self) -> str:
        return self._text


def _plain(result: Any) -> list[Any]:
    fields = to_jsonable_python(result, fallback=str, bytes_mode="base64")
    if type(result) in TYPED_RESULTS.values():
        return [type(result).__name__, fields]
    if isinstance(result, list | tuple) and any(type(part) in TYPED_RESULTS.values() for part in result):
        return ["parts", list(map(_plain, result))]
    return ["json", fields] if repr(fields) == repr(result) else ["shown", [fields, str(result)]]


def _restored(kind: str, value: Any) -> Any:
    if kind == "parts":
        return [_restored(*part) for part in value]
    if kind == "shown":
        return _Shown(*value) if isinstance(value[0], dict) else value[1]
    return value if kind == "json" else TypeAdapter(TYPED_RESULTS[kind]).validate_python(value)


def _dump_judged(judged: tuple[Any, list[ToolGuardrailFunctionOutput]]) -> str:
    output, behaviors = judged[0], [verdict.behavior for verdict in judged[1]]
    is_allowed = all(behavior["type"] == "allow" for behavior in behaviors)
    return json.dumps([_plain(output if is_allowed else ""), behaviors])


def _load_judged(stored: str) -> tuple[Any, list[ToolGuardrailFunctionOutput]]:
    output, behaviors = json.loads(stored)
    return _restored(*output), [ToolGuardrailFunctionOutput(None, behavior) for behavior in behaviors]


_RESPONSES = Codec(_dump_response, _load_response)
_RESULTS = Codec(lambda result: json.dumps(_plain(result)), lambda stored: _restored(*json.loads(stored)))
_JUDGED = Codec(_dump_judged, _load_judged)
