"""What the driver saw of one task, as plain data for the checker."""

from typing import Any

from msgspec import Struct

from chaos.plans import Plan


class Event(Struct, array_like=True):
    type: str
    step: str | None
    data: dict[str, str]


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
    notes: dict[str, str] = {}
    totals: list[int | None] = []
    versions: list[int | None] = []
