"""What a handler does inside a memo, in a form that a later attempt can do again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

FACT_ACTIONS = ("set", "update", "increment", "append")


class Action(NamedTuple):
    """`value` is JSON. `old` is what an update was applied to, and `flag` is `promote` or `met`."""

    kind: Literal["set", "update", "increment", "append", "constrain", "add_steps", "redo", "ask"]
    key: str
    value: str | None = None
    old: str | None = None
    flag: bool = False


_recordings: ContextVar[tuple[tuple["Tape", list[Action]], ...]] = ContextVar("recordings", default=())


class Tape:
    """One for each attempt. An action belongs to every memo that the running code is inside."""

    @property
    def is_recording(self) -> bool:
        return any(tape is self for tape, _ in _recordings.get())

    def add(self, action: Action) -> None:
        for tape, actions in _recordings.get():
            if tape is self:
                actions.append(action)

    @contextmanager
    def recording(self) -> Iterator[list[Action]]:
        actions: list[Action] = []
        outside = _recordings.set((*_recordings.get(), (self, actions)))
        try:
            yield actions
        finally:
            _recordings.reset(outside)
