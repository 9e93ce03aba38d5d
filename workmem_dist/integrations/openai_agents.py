"""Agents of the OpenAI Agents SDK as crew agents."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, MemoryTool, Said, Settle, tool_call_of

try:
    from agents import Agent, FunctionTool, ModelResponse, RunConfig, RunHooks, Runner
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

    async def prepare(call: CallModelData[Any]) -> ModelInputData:
        context = await bridge.context(_turns(call.model_data.input, bridge.request))
        sent: Any = ModelInputData([_item(message) for message in context.messages], call.model_data.instructions)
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
    equipped = _equipped(agent, [_tool(tool) for tool in bridge.tools()], {})
    config = replace(given, call_model_input_filter=prepare)
    result = await bridge.run(Runner.run(equipped, bridge.request, run_config=config, hooks=metered, **options))
    if result.interruptions:
        raise PermanentError("the agent stopped for an approval, with no answer: ask people with `claim.ask`")
    await bridge.record(turn for turn in _turns(result.to_input_list(), bridge.request) if turn.kind == "tool")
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


def _item(message: dict[str, Any]) -> Any:
    if call := tool_call_of(message):
        return {"type": "function_call", "call_id": call[0], "name": call[1], "arguments": call[2]}
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    return message


def _turns(items: Iterable[Any], request: str) -> Iterator[Said]:
    calls: dict[str | None, Any] = {}
    for item in items:
        kind, call_id = item.get("type", "message"), item.get("call_id")
        if kind == "message":
            if item["role"] in ("user", "assistant") and item["content"] != request:
                yield Said(item["role"], item["content"])
        elif kind.endswith("_output"):
            call = calls.get(call_id, {})
            yield Said("tool", item.get("output"), call.get("name", kind), call.get("arguments"), call_id)
        elif call_id:
            calls[call_id] = item
        elif kind != "reasoning":  # A tool that the provider ran, which comes with its result.
            yield Said("tool", item, kind, None, item.get("id"))
