"""Agents of the OpenAI Agents SDK as crew agents."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, MemoryTool, Said, Settle

try:
    from agents import (
        Agent,
        FunctionTool,
        InputGuardrailTripwireTriggered,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        RunHooks,
        Runner,
    )
    from agents.run_config import CallModelData, ModelInputData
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
    bridge, given, observer = Bridge(claim, budget, reply_tokens), run_config or RunConfig(), hooks or RunHooks()
    unsettled: list[Settle] = []
    copies: dict[int, Agent[Any]] = {}
    equipped = _equipped(agent, [_tool(tool) for tool in bridge.tools()], copies)
    checked: set[str] = set()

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
        context, cut = await bridge.fit(sent.input, _turns)
        if context is not None:
            if context not in checked:
                await check(context, call.context)
            sent = ModelInputData([{"role": "user", "content": context}, *sent.input[cut:]], sent.instructions)
        if given.call_model_input_filter:
            sent = given.call_model_input_filter(replace(call, model_data=sent))
            sent = await sent if inspect.isawaitable(sent) else sent
        tools = [
            (tool.description, tool.params_json_schema) for tool in call.agent.tools if isinstance(tool, FunctionTool)
        ]
        unsettled.append(await bridge.reserve(sent.instructions, sent.input, tools))
        return sent  # type: ignore[no-any-return]

    async def on_llm_end(context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if unsettled:
            await unsettled.pop()(response.usage.total_tokens)
        await observer.on_llm_end(context, agent, response)

    metered: Any = copy.copy(observer)
    metered.on_llm_end = on_llm_end
    watch_for_filters(copies.values())
    config = replace(given, call_model_input_filter=prepare)
    result = await bridge.run(Runner.run(equipped, await bridge.opening(), run_config=config, hooks=metered, **options))
    if result.interruptions:
        raise PermanentError("the agent stopped for an approval, with no answer: ask people with `claim.ask`")
    await bridge.record(turn for turn in _turns(result.to_input_list()) if turn.kind == "tool")
    return result.final_output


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
