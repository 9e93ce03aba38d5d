"""What the driver saw of one task, as plain data for the checker."""

from typing import Any

from msgspec import Struct

from chaos.plans import Plan


class Event(Struct, array_like=True):
    type: str
    step: str | None
    data: dict[str, str]
    at: float = 0


class Message(Struct, array_like=True):
    """It is not sure if its `send` raised `Unavailable`."""

    step: str | None
    value: int
    is_sure: bool


class Item(Struct, array_like=True):
    step: str
    attempt: int
    data: Any
    at: float


class Evidence(Struct):
    """`totals` and `versions` are the replies to the driver's own writes, with None for an unknown outcome.

    `failure` is what a call on a damaged task raised.
    """

    plan: Plan
    stuck: str | None = None
    status: str = ""
    raised: bool = False
    failure: str = ""
    results: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    errors: dict[str, str] = {}
    events: list[Event] = []
    records: list[tuple[str, Any]] = []
    messages: list[Message] = []
    output: list[Item] = []
    notes: dict[str, str] = {}
    totals: list[int | None] = []
    versions: list[int | None] = []
