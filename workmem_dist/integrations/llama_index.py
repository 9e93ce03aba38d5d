"""LlamaIndex's FunctionAgent and ReActAgent as crew agents.

A memory block cannot do this: within a run, these agents add their scratchpad to whatever the memory gives.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, UNNOTED, Bridge, MemoryTool, Said

try:
    from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ReActAgent, ToolCallResult
    from llama_index.core.base.llms.types import ChatMessage, ChatResponse
    from llama_index.core.callbacks.token_counting import get_tokens_from_response
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.tools import FunctionTool, ToolMetadata
except ImportError as error:
    raise MissingExtra("the LlamaIndex adapter", "llama-index", error) from None

__all__ = ["run_step"]


async def run_step(
    agent: FunctionAgent | ReActAgent,
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    **options: Any,
) -> Any:
    """Runs a copy of the agent with `run`'s options, and returns its structured response or its text."""
    if not isinstance(agent, FunctionAgent | ReActAgent):
        raise TypeError(f"run_step takes a FunctionAgent or a ReActAgent, not a {type(agent).__name__}")
    bridge = Bridge(claim, budget, reply_tokens)
    opening = await bridge.opening()
    scratchpad = agent.scratchpad_key if isinstance(agent, FunctionAgent) else agent.reasoning_key
    # Streamed replies often come without their usage, and nobody is watching this stream.
    twin = agent.model_copy(update={"tools": [*(agent.tools or ()), *map(_tool, bridge.tools())], "streaming": False})
    kind: Any = type(agent)

    async def take_step(ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        system = [message for message in llm_input if message.role == "system"]
        chat = [message for message in llm_input if message.role != "system"]
        steps = list(await ctx.store.get(scratchpad, default=[]))
        context, cut = await bridge.fit([*chat, *steps], _turns)
        hidden = steps[: max(cut - len(chat), 0)]
        if context is not None:
            chat, steps = [ChatMessage(role="user", content=context), *chat[cut:]], steps[len(hidden) :]
        schemas = [(tool.metadata.description, tool.metadata.get_parameters_dict()) for tool in tools]
        settle = await bridge.reserve(agent.system_prompt, [turn.content for turn in _turns([*chat, *steps])], schemas)
        await ctx.store.set(scratchpad, steps)
        output: AgentOutput = await kind.take_step(twin, ctx, [*system, *chat], tools, memory)
        await ctx.store.set(scratchpad, [*hidden, *await ctx.store.get(scratchpad, default=[])])
        await settle(sum(get_tokens_from_response(ChatResponse(message=output.response, raw=output.raw))))
        if (output.tool_calls or output.retry_messages) and output.response.content:
            await bridge.note(Said("assistant", output.response.content))
        return output

    async def handle_tool_call_results(ctx: Any, results: list[ToolCallResult], memory: Any) -> None:
        for result in results:
            await bridge.note(
                Said("tool", result.tool_output.content, result.tool_name, result.tool_kwargs, result.tool_id)
            )
        await kind.handle_tool_call_results(twin, ctx, results, memory)

    async def run() -> AgentOutput:
        # The default memory loads a tokenizer of its own, to trim a history that the budget bounds already.
        unbounded = ChatMemoryBuffer(token_limit=sys.maxsize, tokenizer_fn=str.split)
        handler = twin.run(user_msg=opening, **{"memory": unbounded, **options})
        try:
            output: AgentOutput = await handler
            return output
        finally:
            if not handler.is_done():
                await handler.cancel_run()

    vars(twin).update(take_step=take_step, handle_tool_call_results=handle_tool_call_results)
    output = await bridge.run(run())
    return (output.response.content or "") if output.structured_response is None else output.structured_response


@dataclass
class _Metadata(ToolMetadata):
    parameters: dict[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return dict(self.parameters)


def _tool(tool: MemoryTool) -> FunctionTool:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    return FunctionTool(async_fn=run, metadata=_Metadata(tool.description, tool.name, parameters=tool.parameters))


def _turns(history: Sequence[Any]) -> Iterator[Said]:
    """Of messages and a ReActAgent's steps. The model's turns and the tools' results are noted as they come."""
    for each in history:
        if isinstance(each, ChatMessage):
            calls = [block.tool_kwargs for block in each.blocks if block.block_type == "tool_call"]
            yield Said("user" if each.role == "user" else UNNOTED, each.content, args=calls or None)
        else:
            yield Said(UNNOTED, each.get_content())
