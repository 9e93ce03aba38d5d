"""A copy of a graph whose nodes are replayed, and whose fresh starts go through its guards."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import START, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from workmem_dist import PermanentError
from workmem_dist.integrations.bridge import digest
from workmem_dist.integrations.langchain.history import (
    FRESH_START,
    context_message,
    messages_of,
    since_context,
    turns_of,
    updated,
)
from workmem_dist.integrations.langchain.work import FreshStart, Work
from workmem_dist.integrations.replay import ReplayingBridge

# Takes a context, and gives it as the guards have left it.
Screen = Callable[[BaseMessage], Awaitable[BaseMessage]]


class Nodes:
    """For one run of a graph. `place` sets it apart from other runs, and `outer` is a parent graph's screen."""

    def __init__(
        self, graph: Any, bridge: ReplayingBridge, place: str, guards: Sequence[str] | None, outer: Screen | None = None
    ) -> None:
        self._graph, self._bridge, self._place, self._guards, self._outer = graph, bridge, place, guards, outer
        self._is_agent = (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
        self._branches = getattr(getattr(graph, "builder", None), "branches", {})
        self._first_steps: dict[str, int] = {START: -1} if self._branches.get(START) else {}
        self._visits: Counter[str] = Counter()

    def graph(self) -> Any:
        # A retry has to get past a hook that refused a reply, so those that follow the model are not replayed.
        nodes = {
            name: node.copy({"bound": _Node(partial(self._run, name))})
            for name, node in self._graph.nodes.items()
            if name != START and not (self._is_agent and name.endswith((".after_model", ".after_agent")))
        }
        return self._graph.copy({"nodes": self._graph.nodes | nodes})

    async def _run(self, name: str, state: Any, config: RunnableConfig) -> Any:
        messages, metadata = messages_of(state), config["metadata"]
        self._first_steps.setdefault(name, metadata["langgraph_step"])
        given = list(turns_of(since_context(messages))) if messages else state
        self._visits[visit := digest([self._place, name, metadata["langgraph_path"], given])] += 1
        try:
            return await self._visit(name, f"node {visit} {self._visits[visit]}", state, config)
        except Exception:
            self._visits[visit] -= 1  # The node's retry policy may try the same visit again.
            raise

    async def _visit(self, name: str, key: str, state: Any, config: RunnableConfig) -> Any:
        node, messages = self._graph.nodes[name].bound, messages_of(state)
        screen = partial(self._screened, name, state, config)
        if isinstance(node, Pregel):
            return await Nodes(node, self._bridge, key, None, screen).graph().ainvoke(state, config)
        if isinstance(node, ToolNode):
            return await self._run_tools(node, key, state, config)
        work = Work(self._bridge, f"the node {name!r}", key, messages, is_open=not self._is_agent)
        work.can_start_afresh = bool(messages)
        return await work.kept(partial(_with_fresh_starts, work, node, state, config, screen))

    async def _run_tools(self, node: ToolNode, key: str, state: Any, config: RunnableConfig) -> Any:
        """Each call is kept as soon as it returns, whatever becomes of those beside it."""
        messages = messages_of(state)
        last, states = messages[-1] if messages else None, [state]
        if isinstance(last, AIMessage) and len(last.tool_calls) > 1:
            alone = [last.model_copy(update={"tool_calls": [call]}) for call in last.tool_calls]
            states = [updated(state, {"messages": [*messages[:-1], each]}) for each in alone]
        runs = [
            Work(self._bridge, "a tool", f"{key} call {place}", messages).kept(partial(node.ainvoke, each, config))
            for place, each in enumerate(states)
        ]
        outputs = await asyncio.gather(*runs, return_exceptions=True)
        if errors := [output for output in outputs if isinstance(output, BaseException)]:
            raise errors[0]
        return outputs[0] if len(outputs) == 1 else [each for output in outputs for each in _commands(output)]

    async def _screened(self, name: str, state: Any, config: RunnableConfig, context: BaseMessage) -> BaseMessage:
        """The guards get the context as they got the first: as the input of a run. Only their text is kept."""
        context = await self._outer(context) if self._outer else context
        guards = self._guards_before(name)
        for guard in guards:
            state, routes = updated(state, {"messages": [context]}), list[Any]()
            for command in _commands(await self._graph.nodes[guard].bound.ainvoke(state, config)):
                changes = dict(command.update or {})
                merged: Any = add_messages(list[Any](messages_of(state)), changes.get("messages", []))
                state = updated(state, changes | {"messages": merged})
                routes += [*_listed(command.goto), *_listed(changes.get("jump_to") or ())]
            for branch in () if self._is_agent else self._branches.get(guard, {}).values():
                chosen = _listed(await branch.path.ainvoke(state, config))
                routes += [(branch.ends or {}).get(route, route) for route in chosen]
            left = [each for each in messages_of(state) if each.type == "human"]
            if not left or any(route not in (*guards, name) for route in routes):
                raise PermanentError(f"the guard {guard!r} did not let the context of a fresh start through")
            # With a reducer that only appends, or none, a guard's copy has another id.
            text = left[-1] if len(left) == 1 or left[0] == context else left[0]
            context = text.model_copy(update={"id": context.id})
        return context

    def _guards_before(self, name: str) -> Sequence[str]:
        before = [each for each, step in self._first_steps.items() if step < self._first_steps[name]]
        if self._is_agent:
            return [each for each in before if each.endswith((".before_agent", ".before_model"))]
        if self._guards is None and before:
            way = "give run_step a larger budget" if self._outer else "name those that guard in run_step(guards=[...])"
            self._bridge.refuse(
                f"the node {name!r} needs a fresh start, whose context would go around {', '.join(before)}: {way}"
            )
        return [each for each in self._guards or () if each != name]


async def _with_fresh_starts(
    work: Work, node: Runnable[Any, Any], state: Any, config: RunnableConfig, screen: Screen
) -> Any:
    """A node that outgrows the budget runs again with a new context as its last message, so all its code sees that."""
    messages = work.messages
    context: BaseMessage | None = None
    while True:
        try:
            output = await node.ainvoke(state, config)
            break
        except FreshStart as fresh:
            context = context_message(fresh.context, FRESH_START)
        context = await screen(context)
        work.messages, work.has_just_started_afresh = [*messages, context], True
        state = updated(state, {"messages": work.messages})
    if context is None or any(context in messages_of(each.update) for each in _commands(output)):
        return output
    return [Command(update={"messages": [context]}), *_commands(output)]


def _commands(output: Any) -> list[Command[Any]]:
    return [each if isinstance(each, Command) else Command(update=each) for each in _listed(output) if each is not None]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class _Node(Runnable[Any, Any]):
    """Unlike a RunnableLambda, it adds no run to a trace."""

    def __init__(self, run: Callable[[Any, Any], Awaitable[Any]]) -> None:
        self._run = run

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        raise NotImplementedError("run_step awaits its graph")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self._run(input, config)
