"""CrewAI agents as crew agents.

This wraps the `call` of a copy of the agent's LLM. CrewAI's `before_llm_call` hooks swallow errors and miss the call
after the last iteration, and `after_llm_call` misses replies that are tool calls.
"""

import asyncio
import functools
import inspect
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import anyio.to_thread

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, UNNOTED, Bridge, MemoryTool, Said

try:
    from crewai import Agent
    from crewai.hooks import get_before_llm_call_hooks
    from crewai.tools.base_tool import Tool
    from pydantic import Field, create_model
except ImportError as error:
    raise MissingExtra("the CrewAI adapter", "crewai", error) from None

__all__ = ["run_step"]

T = TypeVar("T")
# CrewAI wraps the request in a prompt of its own. These mark where the context goes in that.
OPENS, CLOSES = "\u27e6\u27e6", "\u27e7\u27e7"
TYPES = {"string": str, "integer": int}


async def run_step(
    agent: Agent, claim: Claim, *, budget: int = BUDGET, reply_tokens: int = REPLY_TOKENS, **options: Any
) -> Any:
    """Runs a copy of the agent on a thread with `kickoff`'s options, and returns its structured output or text."""
    bridge, loop, twin = Bridge(claim, budget, reply_tokens), asyncio.get_running_loop(), agent.copy()
    llm, call_model, opening = twin.llm, twin.llm.call, await bridge.opening()
    if get_before_llm_call_hooks():
        bridge.guard = "a before_llm_call hook"

    def wait_for(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    def call(messages: Any, tools: Any = None, *args: Any, **details: Any) -> Any:
        if not isinstance(messages, str):
            messages = wait_for(_budgeted(bridge, messages))
        settle, before = wait_for(bridge.reserve(messages, tools)), llm.get_token_usage_summary().total_tokens
        reply = call_model(messages, tools, *args, **details)
        wait_for(settle(llm.get_token_usage_summary().total_tokens - before))
        return reply

    def tool_of(tool: MemoryTool) -> Any:
        def run(**args: Any) -> str:
            return wait_for(tool.call(args))

        schema = _arguments_of(tool)
        # What the memory holds changes between calls.
        return Tool(name=tool.name, description=tool.description, func=run, args_schema=schema, cache_function=_never)

    def on_our_loop(tool: Any) -> Any:
        """CrewAI would run an async tool on a loop of its own, where the claim does not work."""
        twin, entry = tool.model_copy(), "func" if isinstance(tool, Tool) else "_run"

        @functools.wraps(getattr(tool, entry))
        def run(*args: Any, **named: Any) -> Any:
            bridge.raise_if_stopped()
            result = getattr(tool, entry)(*args, **named)
            return wait_for(result) if inspect.iscoroutine(result) else result

        vars(twin)[entry] = run
        return twin

    # Copies share this, and other steps run beside this one. CrewAI has no public way to reset it.
    llm._token_usage = dict.fromkeys(llm._token_usage, 0)  # noqa: SLF001
    vars(llm)["call"] = call
    twin.tools = [*map(on_our_loop, agent.tools or ()), *map(tool_of, bridge.tools())]
    twin.respect_context_window = False  # It would have a model summarise a history that the budget bounds already.
    output = await bridge.run(
        anyio.to_thread.run_sync(
            lambda: twin.kickoff(OPENS + opening + CLOSES, **options),
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(1),
        )
    )
    await bridge.record(
        turn for turn in _turns(output.messages[_request_at(output.messages) + 1 :]) if turn.kind == "tool"
    )
    return output.raw if output.pydantic is None else output.pydantic


async def _budgeted(bridge: Bridge, messages: Sequence[Any]) -> Sequence[Any]:
    if (place := _request_at(messages)) == len(messages):
        return messages  # A call on the side, such as one that converts the answer.
    request = messages[place]
    before, _, rest = request["content"].partition(OPENS)
    opening, _, after = rest.rpartition(CLOSES)
    history = [{"role": UNNOTED, "content": opening}, *messages[place + 1 :]]
    context, cut = await bridge.fit(history, _turns)
    return [*messages[:place], {**request, "content": before + (context or opening) + after}, *history[cut or 1 :]]


def _request_at(messages: Sequence[Any]) -> int:
    places = (n for n, message in enumerate(messages) if message["role"] == "user" and OPENS in str(message["content"]))
    return next(places, len(messages))


def _turns(messages: Sequence[Any]) -> Iterator[Said]:
    calls: dict[str, Any] = {}
    for message in messages:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        if message["role"] == "tool":
            call = calls.get(message["tool_call_id"], {})
            yield Said("tool", message["content"], call.get("name"), call.get("arguments"), message["tool_call_id"])
        elif message["role"] == "assistant":  # Without native tool calls, a result is part of the model's own turn.
            said, observed, result = str(message["content"] or "").partition("\nObservation:")
            yield Said("assistant", said)
            if observed:
                yield Said("tool", result.strip(), "Observation")
        else:
            yield Said(UNNOTED if message["role"] == UNNOTED else "user", message["content"])


def _arguments_of(tool: MemoryTool) -> Any:
    fields: dict[str, Any] = {}
    for name, schema in tool.parameters["properties"].items():
        kind: Any = TYPES.get(str(schema.get("type")), Any)
        required = name in tool.parameters["required"]
        fields[name] = (
            kind if required else kind | None,
            Field(... if required else None, description=schema["description"]),
        )
    return create_model(tool.name, **fields)


def _never(*_: Any) -> bool:
    return False
