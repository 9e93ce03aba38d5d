"""Agents of the OpenAI Agents SDK as crew agents."""

import copy
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, MemoryTool, Said, Settle
from workmem_dist.integrations.replay import Codec, ReplayingBridge

try:
    from agents import (
        Agent,
        FunctionTool,
        InputGuardrailTripwireTriggered,
        Model,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        RunHooks,
        Runner,
        Usage,
    )
    from agents.items import TResponseOutputItem
    from agents.run_config import CallModelData, ModelInputData
    from pydantic import TypeAdapter
except ImportError as error:
    raise MissingExtra("the OpenAI Agents adapter", "openai-agents", error) from None

__all__ = ["run_step"]


async def run_step(
    agent: Agent[Any],
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    run_config: RunConfig | None = None,
    hooks: RunHooks[Any] | None = None,
    **options: Any,
) -> Any:
    """Runs the agent with `Runner.run`'s options, and returns its final output."""
    given, observer = run_config or RunConfig(), hooks or RunHooks()
    # The agent behind a `handoff(...)` is out of the adapter's reach.
    bridge = (ReplayingBridge if _all_are_known(agent, set()) else Bridge)(claim, budget, reply_tokens)
    unsettled: list[Settle] = []
    copies: dict[int, Agent[Any]] = {}
    equipped = _equipped(agent, [_tool(tool) for tool in bridge.tools()], copies)
    checked: set[str] = set()
    fit = bridge.fit_once if isinstance(bridge, ReplayingBridge) else bridge.fit

    def watch_for_filters(agents: Iterable[Agent[Any]]) -> None:
        """A note would bring back what a filter took out, in a context or through the memory's tools."""
        if given.handoff_input_filter or any(map(_filters_handoffs, agents)):
            bridge.guard, bridge.keeps_notes = "a handoff's input filter", False

    async def check(context: str, deps: Any) -> None:
        """The SDK runs input guardrails on a run's first input only."""
        for guardrail in (*agent.input_guardrails, *(given.input_guardrails or ())):
            verdict = await guardrail.run(agent, context, RunContextWrapper(deps))
            if verdict.output.tripwire_triggered:
                raise InputGuardrailTripwireTriggered(verdict)
        checked.add(context)

    async def prepare(call: CallModelData[Any]) -> ModelInputData:
        sent: Any = call.model_data
        watch_for_filters([call.agent])  # One behind `handoff(...)` is hidden until now.
        context, cut = await fit(sent.input, _turns)
        if context is not None:
            if context not in checked:
                await check(context, call.context)
            sent = ModelInputData([{"role": "user", "content": context}, *sent.input[cut:]], sent.instructions)
        if given.call_model_input_filter:
            sent = given.call_model_input_filter(replace(call, model_data=sent))
            sent = await sent if inspect.isawaitable(sent) else sent
        if not isinstance(bridge, ReplayingBridge):
            unsettled.append(await _reserve(bridge, sent.instructions, sent.input, call.agent.tools))
        return sent  # type: ignore[no-any-return]

    async def on_llm_end(context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if unsettled:
            await unsettled.pop()(response.usage.total_tokens)
        await observer.on_llm_end(context, agent, response)

    metered: Any = copy.copy(observer)
    metered.on_llm_end = on_llm_end
    watch_for_filters(copies.values())
    config = replace(given, call_model_input_filter=prepare)
    if isinstance(bridge, ReplayingBridge):
        _add_replay(bridge, copies.values(), config)
    result = await bridge.run(Runner.run(equipped, await bridge.opening(), run_config=config, hooks=metered, **options))
    if result.interruptions:
        raise PermanentError("the agent stopped for an approval, with no answer: ask people with `claim.ask`")
    await bridge.record(turn for turn in _turns(result.to_input_list()) if turn.kind == "tool")
    return result.final_output


async def _reserve(bridge: Bridge, instructions: str | None, items: Any, tools: Iterable[Any]) -> Settle:
    schemas = [(tool.description, tool.params_json_schema) for tool in tools if isinstance(tool, FunctionTool)]
    return await bridge.reserve(instructions, items, schemas)


def _all_are_known(agent: Any, met: set[int]) -> bool:
    if id(agent) in met:
        return True
    met.add(id(agent))
    return isinstance(agent, Agent) and all(_all_are_known(to, met) for to in agent.handoffs)


def _add_replay(bridge: ReplayingBridge, agents: Iterable[Agent[Any]], config: RunConfig) -> None:
    """Gives this run's copies of the agents and the config models and tools that go through memos."""

    def model_of(model: Any) -> Any:
        async def get_response(**request: Any) -> ModelResponse:
            async def call() -> ModelResponse:
                settle = await _reserve(bridge, request["system_instructions"], request["input"], request["tools"])
                response: ModelResponse = await model.get_response(**request)
                await settle(response.usage.total_tokens)
                return response

            return await bridge.call("reply", call, _RESPONSES)

        return _with(model, get_response=get_response) if isinstance(model, Model) else model

    def tool_of(tool: Any) -> Any:
        async def invoke(context: Any, args: str) -> Any:
            identity = [context.tool_call_id, tool.name]
            return await bridge.call(identity, lambda: tool.on_invoke_tool(context, args), _RESULTS)

        return _with(tool, on_invoke_tool=invoke) if isinstance(tool, FunctionTool) else tool

    provider = config.model_provider
    config.model_provider = _with(provider, get_model=lambda name: model_of(provider.get_model(name)))
    config.model = model_of(config.model)
    for agent in agents:
        agent.model, agent.tools = model_of(agent.model), list(map(tool_of, agent.tools))


def _with(original: Any, **methods: Callable[..., Any]) -> Any:
    vars(twin := copy.copy(original)).update(methods)
    return twin


def _dump_response(response: ModelResponse) -> str:
    items = [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output]
    _ITEMS.validate_python(items)  # The SDK takes replies unchecked, and one that would not load is not kept.
    return json.dumps([items, response.response_id])


def _load_response(stored: str) -> ModelResponse:
    items, response_id = json.loads(stored)
    return ModelResponse(_ITEMS.validate_python(items), Usage(), response_id)


_ITEMS = TypeAdapter(list[TResponseOutputItem])
_RESPONSES = Codec(_dump_response, _load_response)
_RESULTS = Codec(lambda result: text if json.loads(text := json.dumps(result)) == result else None, json.loads)


def _equipped(agent: Agent[Any], tools: list[FunctionTool], copies: dict[int, Agent[Any]]) -> Agent[Any]:
    """A copy with the tools, whose handoffs lead to such copies too."""
    if id(agent) not in copies:
        twin = copies[id(agent)] = agent.clone(tools=[*agent.tools, *tools])
        twin.handoffs = [_equipped(to, tools, copies) if isinstance(to, Agent) else to for to in agent.handoffs]
    return copies[id(agent)]


def _tool(tool: MemoryTool) -> FunctionTool:
    return FunctionTool(
        tool.name, tool.description, tool.parameters, lambda _, args: tool.call(args), strict_json_schema=False
    )


def _filters_handoffs(agent: Agent[Any]) -> bool:
    return any(getattr(to, "input_filter", None) for to in agent.handoffs)


def _turns(items: Iterable[Any]) -> Iterator[Said]:
    calls: dict[str | None, Any] = {}
    for item in items:
        kind, call_id = item.get("type", "message"), item.get("call_id")
        if kind == "message":
            if item["role"] in ("user", "assistant"):
                yield Said(item["role"], item["content"])
        elif kind.endswith("_output"):
            call = calls.get(call_id, {})
            yield Said("tool", item.get("output"), call.get("name", kind), call.get("arguments"), call_id)
        elif call_id:
            calls[call_id] = item
        elif kind != "reasoning":  # A tool that the provider ran, which comes with its result.
            yield Said("tool", item, kind, None, item.get("id"))
