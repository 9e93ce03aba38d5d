"""What a handler does inside a memo, in a form that a later attempt can do again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

FACT_ACTIONS = ("set", "update", "increment", "append")


class Action(NamedTuple):
    """`value` is JSON. `old` is what an update was applied to, and `flag` is `promote`, `met` or `shared`.

    `at` is the attempt that first did it and its place there, which the tape fills in.
    """

    kind: Literal["set", "update", "increment", "append", "constrain", "add_steps", "redo", "note"]
    key: str
    value: str | None = None
    old: str | None = None
    flag: bool = False
    at: tuple[int, int] | None = None


_recordings: ContextVar[tuple[tuple["Tape", list[Action]], ...]] = ContextVar("recordings", default=())


class Tape:
    """One for each attempt. An action belongs to every memo that the running code is inside."""

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._done: set[tuple[int, int] | None] = set()

    def has(self, action: Action) -> bool:
        """Whether this attempt has done it already, as part of another memo."""
        return action.at in self._done

    @property
    def is_recording(self) -> bool:
        return any(tape is self for tape, _ in _recordings.get())

    def add(self, action: Action) -> None:
        if not action.at:
            if not self.is_recording:
                return
            action = action._replace(at=(self._attempt, len(self._done)))
        self._done.add(action.at)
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
