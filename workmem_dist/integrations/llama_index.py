"""LlamaIndex's FunctionAgent and ReActAgent as crew agents.

A context goes in above the agent's `take_step`, and requests are met below it, at the LLM. So a subclass sees all that
is sent, and only what it lets through is noted. A memory block cannot do this: these agents add their scratchpad to it.
"""

import ast
import re
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, UNNOTED, MemoryTool, Said, settling_errors
from workmem_dist.integrations.guarded import CONTEXT, GuardedHistory
from workmem_dist.integrations.replay import Codec, ReplayingBridge

try:
    from llama_index.core.agent.utils import generate_structured_response
    from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ReActAgent, ToolCallResult
    from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock
    from llama_index.core.callbacks.token_counting import get_tokens_from_response
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.tools import FunctionTool, ToolMetadata, ToolOutput
    from llama_index.core.workflow import Context

    from workmem_dist.integrations.models import arguments_of, objects, or_text
except ImportError as error:
    raise MissingExtra("the LlamaIndex adapter", "llama-index", error) from None

__all__ = ["run_step"]

ACTION = re.compile(r"^Action: (.*)\nAction Input: (.*)", re.MULTILINE | re.DOTALL)
OBSERVATION = "Observation: "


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
    for name in options.keys() & {"user_msg", "start_event"}:
        raise PermanentError(
            f"run_step starts each attempt from the step's context, so it takes no {name}=: "
            "pass your own messages as chat_history= or memory="
        )
    if getattr(agent.llm, "track_previous_responses", False):
        raise PermanentError("track_previous_responses keeps a second history, beyond the budget: turn it off")
    is_guarded = type(agent).take_step not in (FunctionAgent.take_step, ReActAgent.take_step)
    if is_guarded and (options.get("early_stopping_method") or agent.early_stopping_method) == "generate":
        raise PermanentError(
            f'early_stopping_method="generate" sends the context around {type(agent).__name__}.take_step: use "force"'
        )
    bridge = ReplayingBridge(claim, budget, reply_tokens)
    return await bridge.run(_Run(agent, bridge, await bridge.opening()).answer(options))


class _Afresh(BaseException):
    """Unwinds `take_step`, past any `except Exception` of a subclass's, to run it on a new context."""


class _Run:
    def __init__(self, agent: FunctionAgent | ReActAgent, bridge: ReplayingBridge, opening: str) -> None:
        self._agent, self._bridge, self._history = agent, bridge, GuardedHistory(bridge, opening)
        self._kind: Any = type(agent)
        self._replaced_steps: int | None = None  # How much of the scratchpad a context has taken the place of.
        self._is_fitted = False
        self._sent: Sequence[ChatMessage] = ()
        self._calls: list[tuple[str, Any]] = []
        llm = agent.llm.model_copy()
        vars(llm).update(achat=self._chat, astream_chat=self._stream)
        tools = [*(agent.tools or ()), *map(_tool, bridge.tools())]
        # Streamed replies often come without their usage, and nobody is watching this stream.
        self._twin = agent.model_copy(update={"tools": tools, "llm": llm, "streaming": False, "output_cls": None})
        vars(self._twin).update(
            take_step=self._take_step, _call_tool=self._call_tool, handle_tool_call_results=self._handle_results
        )

    async def answer(self, options: dict[str, Any]) -> Any:
        # The caller's context would resume a stopped attempt, so it only gives its state, and gets it back at the end.
        given: Any = options.get("ctx")
        ctx: Any = Context(self._twin)
        for key, value in (await given.store.get_state()).items() if given else ():
            await ctx.store.set(key, value)
        if (memory := await ctx.store.get("memory", default=options.get("memory"))) is None:
            # The default memory loads a tokenizer of its own, to trim a history that the budget bounds already.
            memory = ChatMemoryBuffer(token_limit=sys.maxsize, tokenizer_fn=str.split)
        await self._rewind(memory)
        options = options | {"memory": memory, "ctx": ctx}
        handler = self._twin.run(user_msg=self._history.opening, **options)
        try:
            output: AgentOutput = await handler
        finally:
            if not handler.is_done():
                await handler.cancel_run()
        for key, value in (await ctx.store.get_state()).items() if given else ():
            await given.store.set(key, value)
        if self._agent.output_cls and not self._calls:
            return await self._bridge.call("output_cls", lambda: self._structured(output.response), _OBJECTS)
        return (output.response.content or "") if output.structured_response is None else output.structured_response

    async def _rewind(self, memory: Any) -> None:
        """Takes out what an earlier attempt left in the caller's memory, since that is replayed."""

        async def count() -> int:
            return len(kept)

        kept = await memory.aget_all()
        if (start := await self._bridge.call("memory", count, _OBJECTS)) in self._openings_in(kept):
            await memory.aset(kept[:start])

    async def _take_step(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> Any:
        agent = self._agent
        scratchpad = agent.scratchpad_key if isinstance(agent, FunctionAgent) else agent.reasoning_key
        steps = list(await ctx.store.get(scratchpad, default=[]))
        self._is_fitted = False
        while True:
            cut = self._replaced_steps or 0
            await ctx.store.set(scratchpad, steps[cut:])
            try:
                output = await self._kind.take_step(self._twin, ctx, self._input(llm_input), tools, memory)
                break
            except _Afresh:
                self._replaced_steps, self._is_fitted = len(steps), True
        await ctx.store.set(scratchpad, [*steps[:cut], *await ctx.store.get(scratchpad, default=[])])
        self._calls = [(call.tool_id, call.tool_kwargs) for call in output.tool_calls]
        return output

    def _input(self, given: list[ChatMessage]) -> list[ChatMessage]:
        """Copies, so that a guard which edits them leaves the opening to be found again."""
        messages, places = [message.model_copy(deep=True) for message in given], self._openings_in(given)
        context, end = self._history.context, places[-1] + 1 if places else len(given)
        # After a reply that it cannot parse, a ReActAgent repeats the opening and adds a complaint.
        complaint = messages[end:]
        if complaint and end - 2 in places:
            end -= 1
        if self._replaced_steps is None:
            return [*messages[:end], *complaint]
        if places:  # The agent may have put its state around it.
            context = str(messages[end - 1].content).replace(self._history.opening, context)
        system = [message for message in messages if message.role == "system"]
        return [*system, ChatMessage(role="user", content=context), *([] if self._is_fitted else complaint)]

    def _openings_in(self, messages: Sequence[ChatMessage]) -> list[int]:
        opening = self._history.opening
        return [n for n, each in enumerate(messages) if each.role == "user" and opening in (each.content or "")]

    async def _chat(self, messages: Sequence[ChatMessage], **options: Any) -> ChatResponse:
        async def call() -> ChatMessage:
            settle = await self._bridge.reserve(*_texts(messages), *map(_as_sent, options.get("tools") or ()))
            async with settling_errors(settle):
                replies.append(reply := await self._agent.llm.achat(messages, **options))
            await settle(_tokens_of(reply))
            return reply.message

        replies: list[ChatResponse] = []
        if is_turn := self._is_turn(messages, options):
            if not self._is_fitted and await self._history.starts_afresh(_turns(messages, self._history.context)):
                raise _Afresh
            self._sent = list(messages)
        message = await self._bridge.call(["model", is_turn or _texts(messages)], call, _OBJECTS)
        return replies[0] if replies else ChatResponse(message=message)

    def _is_turn(self, messages: Sequence[ChatMessage], options: dict[str, Any]) -> bool:
        """Other calls are on the side, such as a guard's own, or the last one of `early_stopping_method`."""
        if isinstance(self._agent, FunctionAgent):
            return "tools" in options
        header = self._agent.formatter.system_header.partition("{")[0]
        return any(each.role == "system" and header in (each.content or "") for each in messages)

    async def _stream(self, messages: Sequence[ChatMessage], **options: Any) -> AsyncIterator[ChatResponse]:
        """For a subclass that streams by itself. The reply comes in one piece."""

        async def pieces() -> AsyncIterator[ChatResponse]:
            yield reply.model_copy(update={"delta": reply.message.content})

        reply = await self._chat(messages, **options)
        return pieces()

    async def _structured(self, answer: ChatMessage) -> Any:
        """LlamaIndex would send the whole run again, around the budget and the guards. This sends the last request."""

        async def chat(messages: Sequence[ChatMessage], **options: Any) -> ChatResponse:
            used.append(_tokens_of(reply := await self._agent.llm.achat(messages, **options)))
            return reply

        used: list[int] = []
        agent: Any = self._agent
        llm = agent.llm.model_copy()
        vars(llm)["achat"] = chat
        system = [ChatMessage(role="system", content=agent.system_prompt)] if agent.system_prompt else []
        messages = [*system, *(each for each in self._sent if each.role != "system"), answer]
        settle = await self._bridge.reserve(*_texts(messages), agent.output_cls.model_json_schema())
        try:
            structured = await generate_structured_response(messages, llm, agent.output_cls)
        except Exception as error:  # A reply that cannot be parsed is paid for too.
            await settle(sum(used) if used else error)
            raise
        await settle(sum(used))
        return structured

    async def _call_tool(self, ctx: Any, tool: Any, arguments: dict[str, Any]) -> Any:
        call = self._kind._call_tool  # noqa: SLF001  It is the one place that every kind of tool passes.
        identity = ["tool", tool.metadata.name, arguments]
        return await self._bridge.call(identity, lambda: call(self._twin, ctx, tool, arguments), _RESULTS)

    async def _handle_results(self, ctx: Any, results: list[ToolCallResult], memory: Any) -> None:
        """They come in the order that they ended, which a replay would not repeat."""

        def place(result: ToolCallResult) -> int:
            call = (result.tool_id, result.tool_kwargs)
            return self._calls.index(call) if call in self._calls else len(self._calls)

        await self._kind.handle_tool_call_results(self._twin, ctx, sorted(results, key=place), memory)


def _dump_result(result: ToolOutput) -> str | None:
    # `raw_input` may hold the workflow's context.
    return _OBJECTS.dump(result.model_copy(update={"raw_input": {}, "raw_output": or_text(result.raw_output)}))


_OBJECTS = objects()
_RESULTS = Codec(_dump_result, _OBJECTS.load)


@dataclass
class _Metadata(ToolMetadata):
    parameters: dict[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return dict(self.parameters)


def _tool(tool: MemoryTool) -> FunctionTool:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    # Gemini's client reads the model, and the others the parameters.
    metadata = _Metadata(tool.description, tool.name, arguments_of(tool), parameters=tool.parameters)
    return FunctionTool(async_fn=run, metadata=metadata)


def _tokens_of(reply: ChatResponse) -> int:
    """LlamaIndex's own count leaves out Gemini's thinking and Claude's cached input."""
    raw = dict(reply.raw or {})
    usage = dict(raw.get("usage") or raw.get("usage_metadata") or {})
    cached = sum(usage.get(name) or 0 for name in ("cache_creation_input_tokens", "cache_read_input_tokens"))
    total = usage.get("total_tokens") or usage.get("total_token_count")
    return int(total or cached + sum(filter(None, get_tokens_from_response(reply))))


def _texts(messages: Sequence[ChatMessage]) -> list[Any]:
    return [[message.content, *(call.tool_kwargs for call in _calls_in(message))] for message in messages]


def _as_sent(schema: Any) -> Any:
    """Gemini's schemas are models, most of whose fields are empty."""
    return schema.model_dump(exclude_none=True) if hasattr(schema, "model_dump") else schema


def _calls_in(message: ChatMessage) -> list[Any]:
    return [block for block in message.blocks if block.block_type == "tool_call"]


def _turns(messages: Sequence[ChatMessage], context: str) -> Iterator[Said]:
    # A guard may have changed the context or moved it, so it is the user's message that is most like it.
    words, users = set(context.split()), [message for message in messages if message.role == "user"]
    holder = min(users[::-1], key=lambda message: len(words ^ set((message.content or "").split())), default=None)
    calls: list[Any] = []
    action = None
    for message in messages:
        text = "\n".join(block.text for block in message.blocks if isinstance(block, TextBlock))
        if message is holder:
            yield CONTEXT
        elif action and text.startswith(OBSERVATION):
            yield Said("tool", text.removeprefix(OBSERVATION), action[1], _literal(action[2]))
        elif message.role == "tool":
            call_id = message.additional_kwargs.get("tool_call_id")
            # Gemini's calls may all have their tool's name for an id.
            place = next((n for n, call in enumerate(calls) if call.tool_call_id == call_id), None)
            call = None if place is None else calls.pop(place)
            yield Said("tool", text, call and call.tool_name, call and call.tool_kwargs, call_id)
        elif message.role == "user":
            yield Said("user", text)
        elif message.role != "system":
            calls, action = _calls_in(message), ACTION.search(text)
            yield Said("assistant", text)
            if calls:
                yield Said(UNNOTED, None, args=[call.tool_kwargs for call in calls])


def _literal(text: str) -> Any:
    """A ReActAgent shows the model its arguments as Python."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text
