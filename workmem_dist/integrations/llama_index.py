"""LlamaIndex's FunctionAgent and ReActAgent as crew agents.

A memory block cannot do this: within a run, these agents add their scratchpad to whatever the memory gives.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, Bridge, MemoryTool, Said, tool_call_of

try:
    from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ReActAgent, ToolCallResult
    from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ToolCallBlock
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
    bridge, native = Bridge(claim, budget, reply_tokens), isinstance(agent, FunctionAgent)
    scratchpad = agent.scratchpad_key if isinstance(agent, FunctionAgent) else agent.reasoning_key
    # Streamed replies often come without their usage, and nobody is watching this stream.
    twin = agent.model_copy(update={"tools": [*(agent.tools or ()), *map(_tool, bridge.tools())], "streaming": False})
    kind: Any = type(agent)

    async def take_step(ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        asked = (message.content for message in llm_input if message.role == "user")
        context = await bridge.context(Said("user", text) for text in asked if text != bridge.request)
        chat = list(map(_message, context.messages)) if native else [ChatMessage(role="user", content=context.text)]
        await ctx.store.set(scratchpad, [])
        schemas = [(tool.metadata.description, tool.metadata.get_parameters_dict()) for tool in tools]
        settle = await bridge.reserve(agent.system_prompt, context.messages, schemas)
        system = [message for message in llm_input if message.role == "system"]
        output: AgentOutput = await kind.take_step(twin, ctx, [*system, *chat], tools, memory)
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
        # The default memory loads a tokenizer of its own, to trim a history that is never sent.
        unbounded = ChatMemoryBuffer(token_limit=sys.maxsize, tokenizer_fn=str.split)
        handler = twin.run(user_msg=bridge.request, **{"memory": unbounded, **options})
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


def _message(message: dict[str, Any]) -> ChatMessage:
    if call := tool_call_of(message):
        block = ToolCallBlock(tool_call_id=call[0], tool_name=call[1], tool_kwargs=call[2])
        return ChatMessage(role="assistant", blocks=[block])
    answers = {"tool_call_id": message["tool_call_id"]} if message["role"] == "tool" else {}
    return ChatMessage(role=message["role"], content=message["content"], additional_kwargs=answers)
