"""One attempt at a step: the graph's input, its checkpoint and its result."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from workmem_dist import Claim, InvalidValue, PermanentError
from workmem_dist.integrations.bridge import BUDGET, REPLY_TOKENS, digest
from workmem_dist.integrations.langchain.history import OPENING, context_message, kind_of, messages_of, turns_of
from workmem_dist.integrations.langchain.nodes import Nodes
from workmem_dist.integrations.langchain.watcher import watchers
from workmem_dist.integrations.langchain.work import Work, running
from workmem_dist.integrations.replay import ReplayingBridge


async def run_step(
    graph: Runnable[Any, Any],
    claim: Claim,
    *,
    budget: int = BUDGET,
    reply_tokens: int = REPLY_TOKENS,
    state: dict[str, Any] | None = None,
    config: RunnableConfig | None = None,
    guards: Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Runs a graph whose state has `messages`, and returns its structured response or its last message's text.

    `guards` names the nodes of a graph of your own that the context of a fresh start has to pass.
    """
    bridge = ReplayingBridge(claim, budget, reply_tokens)
    if not isinstance(graph, Pregel):
        raise InvalidValue(f"run_step needs an agent or a compiled graph, not a {type(graph).__name__}")
    if isinstance(guards, str) or not set(guards or ()) <= graph.nodes.keys():
        raise InvalidValue(f"guards must be a list of the graph's nodes ({', '.join(graph.nodes)}), not {guards!r}")
    bridge.around_ask, bridge.before_parking = _checked, _mark_tools
    own, kind = convert_to_messages((state or {}).get("messages", ())), f"{OPENING} {claim.task_id} {claim.step.id}"
    start = {**(state or {}), "messages": [*own, context_message(await bridge.opening(), kind)]}
    config = merge_configs(await _before_earlier_attempts(graph, config, kind), {"callbacks": watchers(bridge)})
    copy = Nodes(graph, bridge, digest(list(turns_of(own))), guards).graph()

    async def invoke() -> Any:
        running.set(Work(bridge, "the graph", "graph", ()))
        return await copy.ainvoke(start, config, **options)

    ended = await bridge.run(invoke())
    if ended.get("__interrupt__"):
        raise PermanentError("the graph stopped at an interrupt, with no answer: ask people with `claim.ask`")
    structured = ended.get("structured_response")
    return str(ended["messages"][-1].text) if structured is None else structured


async def _mark_tools() -> None:
    if work := running.get():
        await work.mark_tools()


async def _checked(ask: Callable[[], Awaitable[Any]]) -> Any:
    return await (work.answer(ask) if (work := running.get()) else ask())


async def _before_earlier_attempts(graph: Any, config: RunnableConfig | None, kind: str) -> RunnableConfig | None:
    """Branches off where this step began, or a replay would add its updates to the state a second time."""
    thread = merge_configs(graph.config, config)
    if not isinstance(graph.checkpointer, BaseCheckpointSaver) or "checkpoint_id" in thread.get("configurable", {}):
        return config

    def is_ours(snapshot: Any) -> bool:
        openings = [each for each in map(kind_of, messages_of(snapshot.values)) if each.startswith(OPENING)]
        return openings[-1:] == [kind]

    if is_ours(await graph.aget_state(thread)):
        async for snapshot in graph.aget_state_history(thread):
            if snapshot.metadata["source"] == "input" and not is_ours(snapshot):
                return merge_configs(config, snapshot.config)
    return config
