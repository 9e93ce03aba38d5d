"""Agents of the OpenAI Agents SDK as crew agents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from workmem_dist import Claim
from workmem_dist.errors import MissingExtra, PermanentError
from workmem_dist.integrations.after_guards import AfterGuardsBridge
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, TOOL_PREFIX, MemoryTool, Said

try:
    from agents import (
        Agent,
        FunctionTool,
        InputGuardrailTripwireTriggered,
        RunConfig,
        RunContextWrapper,
        Runner,
        StreamEvent,
    )
    from agents.run_config import CallModelData, ModelInputData

    from workmem_dist.integrations.openai_agents_replay import (
        altered,
        awaited,
        charged_model,
        replayed_model,
        replayed_tool,
        with_models,
    )
except ImportError as error:
    raise MissingExtra("the OpenAI Agents adapter", "openai-agents", error) from None

__all__ = ["run_step"]

SECOND_HISTORIES = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")
NOTE_READERS = (TOOL_PREFIX + "read", TOOL_PREFIX + "search")


async def run_step(
    agent: Agent[Any],
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    input: str | Sequence[Any] = (),
    on_event: Callable[[StreamEvent], Any] | None = None,
    run_config: RunConfig | dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Runs the agent with `Runner.run`'s options, and returns its final output.

    `input` comes before the context. With `on_event`, the run is streamed and that function gets each event.
    """
    given = RunConfig(**run_config) if isinstance(run_config, dict) else run_config or RunConfig()
    for name in SECOND_HISTORIES:
        if options.get(name) not in (None, False):
            raise PermanentError(f"`{name}` keeps a history that a retry would add to again: pass `input=` instead")
    if given.input_queue is not None:
        raise PermanentError("what an `input_queue` brings cannot be replayed: use `task.constrain` or `claim.ask`")
    bridge = AfterGuardsBridge(claim, budget, reply_tokens)
    items = [_from_user(input)] if isinstance(input, str) else list(input)
    run = _Run(bridge, agent, given, items)
    opening = await bridge.begin(_turns(items), without_old_notes=run.may_meet_a_filter(agent, set()))
    start: Any = [*items, _from_user(opening)] if items else opening

    async def work() -> Any:
        if on_event is None:
            return await Runner.run(run.equipped(agent), start, run_config=run.config, **options)
        streamed: Any = Runner.run_streamed(run.equipped(agent), start, run_config=run.config, **options)
        async with aclosing(streamed.stream_events()) as events:
            try:
                async for event in events:
                    await awaited(on_event(event))
            except BaseException:
                streamed.cancel()  # It runs in a task of its own.
                raise
        return streamed

    result = await bridge.run(work())
    if result.interruptions:
        raise PermanentError("the agent stopped for an approval, with no answer: ask people with `claim.ask`")
    if not run.is_guarded:  # A tool may end the run, with no request after it.
        await bridge.record(turn for turn in _turns(result.to_input_list()) if turn.kind == "tool")
    return result.final_output


class _Run:
    """One run's copies of the agents and the config, and the context that stands for the start of its history."""

    def __init__(self, bridge: AfterGuardsBridge, agent: Agent[Any], given: RunConfig, items: list[Any]) -> None:
        self.is_guarded = given.call_model_input_filter is not None
        self._bridge, self._agent, self._given = bridge, agent, given
        self._has_items = bool(items) or given.input_guardrail_input_format == "input_items"
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        self._head: list[Any] = []
        self._replaced: list[Any] = []
        self._tools = [self._tool(tool) for tool in bridge.tools()]
        self._inner_config = with_models(given, partial(charged_model, bridge))
        self.config = replace(
            with_models(given, partial(replayed_model, bridge)),
            call_model_input_filter=self._prepare,
            handoff_input_filter=self._watched(given.handoff_input_filter),
            handoff_history_mapper=self._watched(given.handoff_history_mapper),
        )

    def equipped(self, agent: Agent[Any]) -> Agent[Any]:
        """A copy with the memory's tools and with replay, whose handoffs lead to such copies too."""
        if id(agent) not in self._copies:
            replayed = partial(replayed_tool, self._bridge, inner_config=self._inner_config)
            twin = agent.clone(tools=[*map(replayed, (*agent.tools, *self._tools))])
            self._copies[id(agent)] = agent, twin  # The agent is held, so that its id stays its own.
            list_mcp_tools = twin.get_mcp_tools

            async def get_mcp_tools(context: RunContextWrapper[Any]) -> list[Any]:
                return list(map(replayed, await list_mcp_tools(context)))

            vars(twin)["get_mcp_tools"] = get_mcp_tools
            twin.model = replayed_model(self._bridge, agent.model)
            twin.handoffs = [self.equipped(to) if isinstance(to, Agent) else self._handoff(to) for to in agent.handoffs]
        return self._copies[id(agent)][1]

    def _handoff(self, handoff: Any) -> Any:
        async def invoke(context: Any, args: str) -> Agent[Any]:
            return self.equipped(await handoff.on_invoke_handoff(context, args))

        return altered(handoff, on_invoke_handoff=invoke, input_filter=self._watched(handoff.input_filter))

    def _watched(self, handoff_filter: Any) -> Any:
        def run(history: Any) -> Any:
            if self._bridge.opens_with_old_notes:
                raise PermanentError(
                    "the context holds an earlier attempt's notes, which would go around a handoff's input filter: "
                    "list the agent that has this handoff in `handoffs=` as it is, not in `handoff(...)`"
                )
            if self._bridge.has_notes:  # They would bring back what the filter takes out.
                self._bridge.guard, self._bridge.keeps_notes = "a handoff's input filter", False
            self._rewind()
            return handoff_filter(history)

        return handoff_filter and run

    def _rewind(self) -> None:
        self._head, self._replaced = [], []
        self._bridge.rewind()

    def _tool(self, tool: MemoryTool) -> FunctionTool:
        return FunctionTool(
            tool.name,
            tool.description,
            tool.parameters,
            lambda _, args: tool.call(args),
            strict_json_schema=False,
            is_enabled=lambda *_: self._bridge.keeps_notes or tool.name not in NOTE_READERS,
        )

    async def _prepare(self, call: CallModelData[Any]) -> ModelInputData:
        history: list[Any] = call.model_data.input
        if history[: len(self._replaced)] != self._replaced:  # As `nest_handoff_history` does.
            self._rewind()
        sent = await self._filtered(call, [*self._head, *history[len(self._replaced) :]])
        holds = self.may_meet_a_filter(call.agent, set())
        self.is_guarded |= holds
        context = await self._bridge.afresh(_turns(sent.input), hold_notes=holds)
        if context is None:
            return sent
        await self._check(context, call)
        system = [item for item in history if item.get("role") in ("system", "developer")]
        self._head, self._replaced = [*system, _from_user(context)], deepcopy(history)
        return await self._filtered(call, self._head)

    async def _filtered(self, call: CallModelData[Any], items: list[Any]) -> ModelInputData:
        if self._given.call_model_input_filter is None:
            return ModelInputData(items, call.model_data.instructions)
        data = ModelInputData(deepcopy(items), call.model_data.instructions)
        sent: ModelInputData = await awaited(self._given.call_model_input_filter(replace(call, model_data=data)))
        return sent

    async def _check(self, context: str, call: CallModelData[Any]) -> None:
        """The SDK runs input guardrails on a run's first input only."""
        checks = [
            (self._agent, each) for each in (*self._agent.input_guardrails, *(self._given.input_guardrails or ()))
        ]
        if self._given.run_handoff_input_guardrails and call.agent is not self.equipped(self._agent):
            checks += [(call.agent, each) for each in call.agent.input_guardrails]
        given: Any = [_from_user(context)] if self._has_items else context
        for agent, guardrail in checks:
            verdict = await guardrail.run(agent, given, RunContextWrapper(call.context))
            if verdict.output.tripwire_triggered:
                raise InputGuardrailTripwireTriggered(verdict)

    def may_meet_a_filter(self, agent: Agent[Any], met: set[int]) -> bool:
        """The agent behind a `handoff(...)` is hidden until it takes over."""
        met.add(id(agent))
        if agent.handoffs and (self._given.handoff_input_filter or self._given.handoff_history_mapper):
            return True
        return any(
            id(to) not in met and self.may_meet_a_filter(to, met) if isinstance(to, Agent) else to.input_filter
            for to in agent.handoffs
        )


def _from_user(text: str) -> Any:
    return {"role": "user", "content": text}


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
