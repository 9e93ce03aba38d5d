"""CrewAI agents as crew agents.

This wraps the `call` of a copy of the agent's LLM. CrewAI's `before_llm_call` hooks swallow errors and miss the call
after the last iteration, and `after_llm_call` misses replies that are tool calls.
"""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio.to_thread

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, UNNOTED, MemoryTool, Said
from workmem_dist.integrations.guarded import CONTEXT, GuardedHistory
from workmem_dist.integrations.replay import ReplayingBridge

try:
    from crewai import Agent
    from crewai.hooks.dispatch import HookAborted, InterceptionPoint, get_scoped_hooks, run_hooks, scoped_hooks
    from crewai.hooks.llm_hooks import LLMCallHookContext, before_llm_call_reducer, model_call_hooks_already_dispatched
    from crewai.tools.base_tool import Tool

    from workmem_dist.integrations.models import arguments_of, objects, or_text
except ImportError as error:
    raise MissingExtra("the CrewAI adapter", "crewai", error) from None

__all__ = ["run_step"]

T = TypeVar("T")
# CrewAI wraps the request in a prompt of its own. These mark where the context is in that, and that it is a later one.
OPENS, CLOSES, AFRESH = "\u27e6\u27e6", "\u27e7\u27e7", "\u27ea\u27ea"
# CrewAI's clients keep a reply's reasoning to themselves, for their next request.
REASONING = ("_previous_thinking_blocks", "_last_reasoning_items")
_calling: ContextVar[object] = ContextVar("calling", default=None)


async def run_step(
    agent: Agent,
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    messages: Sequence[Any] = (),
    **options: Any,
) -> Any:
    """Runs a copy of the agent on a thread with `kickoff`'s options, and returns its structured output or text."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if options.get("from_checkpoint"):
        raise PermanentError("from_checkpoint= would run another agent, around the budget: a retry replays without it")
    if getattr(agent.llm, "auto_chain", False):
        raise PermanentError("auto_chain keeps a second history, beyond the budget: turn it off")
    if agent.mcps or agent.apps:
        raise PermanentError("CrewAI leaves mcps= and apps= out of an agent's copy: give their tools as tools=")
    bridge = ReplayingBridge(claim, budget, reply_tokens)
    run = _Run(agent, bridge, await bridge.opening())
    output = await bridge.run(_on_a_thread(lambda: run.kickoff(messages, options)))
    return output.raw if output.pydantic is None else output.pydantic


class _Run:
    """Its plain methods run on CrewAI's threads, and its async ones on the claim's loop."""

    def __init__(self, agent: Agent, bridge: ReplayingBridge, opening: str) -> None:
        self._bridge, self._history, self._loop = bridge, GuardedHistory(bridge, opening), asyncio.get_running_loop()
        self._twin = twin = agent.copy()
        self._llm, self._call_model = twin.llm, twin.llm.call
        self._executor: Any = None
        self._one_call = threading.Lock()  # A call's usage is known only by how the LLM's total has grown.
        # Copies share this, and other steps run beside this one. CrewAI has no public way to reset it.
        twin.llm._token_usage = dict.fromkeys(twin.llm._token_usage, 0)  # noqa: SLF001
        vars(twin.llm)["call"] = self._call
        twin.tools = [*map(self._replayed, [*(agent.tools or ()), *map(_tool, bridge.tools())])]
        # The budget bounds the history already, and a bulky result is a note, which outlives the attempt.
        twin.respect_context_window = twin.use_better_compaction = False

    def kickoff(self, messages: Sequence[Any], options: dict[str, Any]) -> Any:
        hooks = {point: get_scoped_hooks(point) for point in InterceptionPoint}
        hooks[InterceptionPoint.PRE_MODEL_CALL].append(self._meet_executor)
        request = {"role": "user", "content": OPENS + self._history.opening + CLOSES}
        with scoped_hooks(hooks):
            return self._twin.kickoff([*map(dict, messages), request], **options)

    def _meet_executor(self, call: Any) -> None:
        if call.executor is not None and call.agent is self._twin:
            self._executor = call.executor

    def _call(self, messages: Any, tools: Any = None, *args: Any, **details: Any) -> Any:
        if _calling.get() is self:  # A client that tries again calls itself.
            return self._call_model(messages, tools, *args, **details)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        own = list(self._executor.messages) if self._executor else []
        # Other calls are on the side, such as one that converts or checks the answer.
        is_turn = bool(own) and list(messages[: len(own)]) == own
        sent = [*map(_unmarked, self._budgeted(messages) if is_turn else messages)]

        def send() -> tuple[Any, dict[str, Any]]:
            _calling.set(self)
            settle = self._wait_for(self._bridge.reserve(sent, tools))
            with self._one_call:
                before = self._llm.get_token_usage_summary().total_tokens
                failure = None
                try:
                    reply = self._call_model(sent, tools, *args, **details)
                except Exception as error:
                    failure = error
                    raise
                finally:  # A reply that CrewAI cannot use is paid for too.
                    self._wait_for(settle(self._llm.get_token_usage_summary().total_tokens - before or failure))
            return reply, {name: getattr(self._llm, name) for name in REASONING if hasattr(self._llm, name)}

        identity = ["model", is_turn or [message["content"] for message in sent]]
        codec = objects(details.get("response_model"))
        reply, reasoning = self._wait_for(self._bridge.call(identity, lambda: _on_a_thread(send), codec))
        for name in reasoning.keys() & REASONING:
            setattr(self._llm, name, reasoning[name])
        return reply

    def _budgeted(self, messages: Sequence[Any]) -> Sequence[Any]:
        if not model_call_hooks_already_dispatched():
            messages = self._guarded(messages)  # The call after the last iteration, whose turns are noted too.
        request = next((each for each in messages if each["role"] == "user" and OPENS in str(each["content"])), None)
        if request is None or CLOSES not in request["content"]:
            raise PermanentError(
                f"a before_llm_call hook removed the context, or the marks {OPENS} and {CLOSES} around it: keep them"
            )
        if OPENS + AFRESH not in request["content"]:
            self._history.restart()  # As after a guardrail has refused the answer.
        if not self._wait_for(self._history.starts_afresh(list(_turns(messages, request)))):
            return messages
        before, after = request["content"].partition(OPENS)[0], request["content"].rpartition(CLOSES)[2]
        content = before + OPENS + AFRESH + self._history.context + CLOSES + after
        system = [message for message in messages if message["role"] == "system"]
        for name in REASONING:
            if hasattr(self._llm, name):
                setattr(self._llm, name, [])
        return self._guarded([*system, {**request, "content": content}])

    def _guarded(self, messages: Sequence[Any]) -> Sequence[Any]:
        """Makes these the agent's history, and runs its `before_llm_call` hooks on them."""
        executor, point = self._executor, InterceptionPoint.PRE_MODEL_CALL
        executor.messages = list(messages)
        hooks = [*executor.before_llm_call_hooks, *get_scoped_hooks(point)]
        run_hooks(point, LLMCallHookContext(executor), hooks, reducer=before_llm_call_reducer, verbose=False)
        return list(executor.messages)

    def _replayed(self, tool: Any) -> Any:
        """Only the tool's function is replayed, so CrewAI's tool hooks run on each attempt."""
        twin, entry = tool.model_copy(), "func" if isinstance(tool, Tool) else "_run"
        function = getattr(tool, entry)

        def run(*args: Any, **named: Any) -> Any:
            async def call() -> tuple[Any, str | None]:
                try:
                    fresh.append(await _on_a_thread(lambda: function(*args, **named)))
                    if inspect.iscoroutine(fresh[0]):  # On a loop of CrewAI's, the claim would not work.
                        fresh[0] = await fresh[0]
                except HookAborted:
                    raise
                except Exception as error:  # The model is shown it, so a replay must show it again.
                    errors.append(error)
                    return None, str(error)
                return or_text(fresh[0]), None

            fresh: list[Any] = []
            errors: list[Exception] = []
            result, failure = self._wait_for(self._bridge.call(["tool", tool.name, args, named], call, objects()))
            if failure is not None:
                raise errors[0] if errors else RuntimeError(failure)
            return fresh[0] if fresh else result

        vars(twin)[entry] = functools.wraps(function)(run)
        return twin

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _on_a_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


def _tool(tool: MemoryTool) -> Any:
    async def run(**args: Any) -> str:
        return await tool.call(args)

    # What the memory holds changes between calls, so none is cached.
    schema = arguments_of(tool)
    return Tool(name=tool.name, description=tool.description, func=run, args_schema=schema, cache_function=_never)


def _never(*_: Any) -> bool:
    return False


def _unmarked(message: Any) -> Any:
    if message["role"] != "user" or not isinstance(content := message["content"], str) or OPENS not in content:
        return message
    before, _, rest = content.partition(OPENS)
    context, _, after = rest.removeprefix(AFRESH).rpartition(CLOSES)
    return {**message, "content": before + context + after}


def _turns(messages: Sequence[Any], request: Any) -> Iterator[Said]:
    calls: dict[str, Any] = {}
    has_ids = True
    for message in messages:
        if message is request:
            yield CONTEXT
        elif message["role"] == "tool":
            call = calls.get(call_id := message.get("tool_call_id"), {})
            yield Said(
                "tool", message["content"], call.get("name"), call.get("arguments"), call_id if has_ids else None
            )
        elif message["role"] == "assistant":  # Without native tool calls, a result is part of the model's own turn.
            calls = {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
            has_ids = "raw_tool_call_parts" not in message  # For Gemini, CrewAI makes up others on each attempt.
            said, observed, result = str(message["content"] or "").partition("\nObservation:")
            yield Said("assistant" if said else UNNOTED, said)
            if observed:
                yield Said("tool", result.strip(), "Observation")
        elif message["role"] != "system":
            yield Said("user", message["content"])
