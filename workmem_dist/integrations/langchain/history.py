"""Contexts among a graph's messages, which their ids tell apart, and the messages that a model gets."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from workmem_dist.integrations.bridge import UNNOTED, Said

OPENING, FRESH_START = "workmem-opening", "workmem-fresh-start"


def context_message(text: str, kind: str) -> HumanMessage:
    return HumanMessage(text, id=f"{kind} {uuid4().hex}")


def kind_of(message: BaseMessage) -> str:
    """As `context_message` was given it, or empty for a message that is no context."""
    return str(message.id).rpartition(" ")[0] if str(message.id).startswith((OPENING, FRESH_START)) else ""


def messages_of(state: Any) -> list[BaseMessage]:
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return [each for each in found if isinstance(each, BaseMessage)] if isinstance(found, list | tuple) else []


def updated(state: Any, changes: dict[str, Any]) -> Any:
    """A copy of a state, which may be a dict, a dataclass or a model."""
    if isinstance(state, dict):
        return state | changes
    vars(state := copy.copy(state)).update(changes)
    return state


def since_context(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    return messages[max((place for place, each in enumerate(messages) if kind_of(each)), default=0) :]


def to_send(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """From the last fresh start on, with the system messages before it.

    A checkpointer may also hold earlier attempts, perhaps with a call that has no result. They are left out.
    """
    last = {kind_of(each): place for place, each in enumerate(messages)}
    kept: list[BaseMessage] = []
    is_current = True
    for place, message in enumerate(messages):
        if (kind := kind_of(message)).startswith(OPENING):
            is_current = place == last[kind]
        if is_current and kind == FRESH_START:
            kept = [each for each in kept if each.type == "system"]
        if is_current:
            kept.append(message)
    return kept


def with_context_ids(messages: Sequence[BaseMessage], originals: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A guard may build each message anew, without its id. Their order still tells which are the contexts."""
    found = list(messages)
    places = [place for place, each in enumerate(found) if each.type == "human"]
    humans = [each for each in originals if each.type == "human"]
    if len(places) == len(humans) and not any(map(kind_of, found)):
        for place, original in zip(places, humans, strict=True):
            found[place] = found[place].model_copy(update={"id": original.id})
    return found


def turns_of(messages: Sequence[BaseMessage]) -> Iterator[Said]:
    calls: dict[str | None, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in (*message.tool_calls, *message.invalid_tool_calls)}
            yield Said("assistant", str(message.text))
        elif isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id, {})
            yield Said("tool", message.content, call.get("name"), call.get("args"), message.tool_call_id)
        elif isinstance(message, HumanMessage):
            yield Said(UNNOTED if kind_of(message) else "user", message.content)


def turns_beside_context(messages: Sequence[BaseMessage]) -> list[Said]:
    """Without the newest context, whose size is known."""
    newest = next(filter(kind_of, reversed(messages)), None)
    return list(turns_of([each for each in messages if each is not newest]))
