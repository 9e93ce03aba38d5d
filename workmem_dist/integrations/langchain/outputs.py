"""What a node or a tool returns, as JSON and back. Loading imports nothing, and builds only data."""

import dataclasses
import json
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage, RemoveMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel, TypeAdapter

from workmem_dist.integrations.langchain.history import kind_of

_GROUPS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_WRAPPERS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Command": (Command, ("graph", "update", "resume", "goto")),
    "Send": (Send, ("node", "arg")),
    "Overwrite": (Overwrite, ("value",)),
}
_DATA = (BaseModel, Enum, date, time, timedelta, Decimal, UUID)


class Outputs:
    """Ids differ between attempts, so a message that the state holds is known by its place from the end."""

    def __init__(self, held: Sequence[BaseMessage]) -> None:
        self._held = held
        self._places = {each.id: place - len(held) for place, each in enumerate(held) if each.id}

    def dump(self, value: Any) -> str:
        """Raises TypeError or ValueError for what cannot be kept."""
        return json.dumps(self._packed(value))

    def load(self, stored: str) -> Any:
        return self._unpacked(json.loads(stored))

    def _packed(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if isinstance(value, BaseMessage):
            return ["message", *self._packed_message(value)]
        if isinstance(value, dict):
            return ["dict", *([self._packed(key), self._packed(each)] for key, each in value.items())]
        if kind in _GROUPS.values():
            return [kind.__name__, *map(self._packed, value)]
        if kind in (Command, Send, Overwrite):
            return [kind.__name__, *(self._packed(getattr(value, field)) for field in _WRAPPERS[kind.__name__][1])]
        if kind is bytes:
            return ["bytes", value.hex()]
        if not _is_data(kind):
            raise TypeError(f"a {kind.__name__} is not data")
        try:
            adapter = TypeAdapter(kind)
            text = adapter.dump_json(value, by_alias=True, round_trip=True).decode()
        except RuntimeError as error:  # Pydantic has no schema for one of its fields.
            raise TypeError(f"a {kind.__name__} is not data") from error
        if adapter.validate_json(text) != value:
            raise ValueError(f"a {kind.__name__} does not come back from JSON as it was")
        return ["data", _name_of(kind), text]

    def _packed_message(self, message: BaseMessage) -> list[Any]:
        place = self._places.get(message.id or "")
        if place and self._held[place] == message:
            return [place, None]
        # A new message with the id of one in a checkpoint would take that one's place.
        keeps_id = kind_of(message) or isinstance(message, RemoveMessage)
        fields = message_to_dict(message)
        fields["data"]["id"] = message.id if keeps_id else None
        return [place, self._packed(fields)]

    def _unpacked(self, packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        kind, *parts = packed
        if kind == "message":
            place, fields = parts
            if fields is None:
                return self._held[place]
            (message,) = messages_from_dict([self._unpacked(fields)])
            return message.model_copy(update={"id": self._held[place].id}) if place else message
        if kind == "dict":
            return {self._unpacked(key): self._unpacked(each) for key, each in parts}
        if kind == "bytes":
            return bytes.fromhex(parts[0])
        if kind == "data":
            return TypeAdapter(_class_named(parts[0])).validate_json(parts[1])
        if kind in _GROUPS:
            return _GROUPS[kind](map(self._unpacked, parts))
        wrapper, names = _WRAPPERS[kind]
        return wrapper(**dict(zip(names, map(self._unpacked, parts), strict=True)))


def _is_data(kind: type) -> bool:
    return issubclass(kind, _DATA) or dataclasses.is_dataclass(kind)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> type:
    # A class inside a function is made anew by each call of it.
    return _newest_class(name) if "<locals>" in name else _lasting_class(name)


def _newest_class(name: str) -> type:
    found, met, waiting = None, set(), list[type]([object])
    for kind in waiting:
        for each in list[type](type.__subclasses__(kind)):
            if id(each) not in met:
                met.add(id(each))
                waiting.append(each)
                if name.endswith(each.__qualname__) and _name_of(each) == name and _is_data(each):
                    found = each
    if found is None:
        raise TypeError(f"an earlier attempt kept a {name}, and this process has no such class: redo the step")
    return found


_lasting_class = cache(_newest_class)
