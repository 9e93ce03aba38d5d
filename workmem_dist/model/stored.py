"""The records that Redis holds, as Python reads them. Times are milliseconds on the server's clock."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from workmem_dist.errors import InvalidValue
from workmem_dist.model.bulky import pack
from workmem_dist.model.values import encode

LONGEST_COUNTER = 1000


class TaskRow(Struct):
    status: str
    created_at: int
    counts: dict[str, int]
    ready: dict[str, int]
    scopes: list[str]
    promoting_at: int | None = None
    ended_at: int | None = None
    keep_open: bool = False
    cancelling: bool = False
    retention: int = 0
    jobs: int = 0
    notes: int = 0
    duties: int | None = None
    trouble: str | None = None
    session: str | None = None
    clock: int = 0
    epoch: int = 0
    superseding: bool = False
    spreading: bool = False
    plan_version: int = 0
    stale_digests: int = 0
    spent: int = 0
    spend_limit: int | None = None
    paused_for: str | None = None

    @property
    def holds_steps_back(self) -> bool:
        """Whether some ready steps are not on offer: they back off, or wait for their turn at a fact."""
        return self.counts.get("ready", 0) > sum(self.ready.values())


class StepRow(Struct, omit_defaults=True, gc=False):
    """What the scripts need to know of a step. Their defaults are the same as these."""

    status: str
    role: str
    rank: str
    parents: int = 0
    inputs: str = ""
    waiting: int = 0
    retries: int = 2
    timeout: int = 1_800_000
    when: str = "succeeded"
    allow_failure: bool = False
    promote: bool = False
    late: bool = False
    attempts: int = 0
    error: str | None = None
    token: str | None = None
    holder: str | None = None
    retry_at: int | None = None
    contested: str | None = None
    reserved: bool = False
    skipped_for: str | None = None
    changed: int = 0
    serial: int = 0
    round: int = 0
    earlier: int = 0
    notes_from: int = 0
    question: str | None = None

    @property
    def place(self) -> int:
        """Where the step stands in its plan."""
        return int(self.rank[-5:], 16)


class SpecRow(Struct, omit_defaults=True, gc=False):
    """A `Step` as it was given, with its input in stored form. `joined` has the steps since added before it."""

    instruction: str = ""
    role: str = "default"
    after: tuple[str, ...] = ()
    input: str = "null"
    retries: int = 2
    timeout: float | None = 1800
    priority: int = 0
    when: str = "succeeded"
    allow_failure: bool = False
    promote: bool = False
    joined: tuple[str, ...] = ()
    added_by: str | None = None

    @property
    def parents(self) -> tuple[str, ...]:
        return self.after + self.joined


class FactRow(Struct):
    """`base` and `last` are the slots of the latest assignment and the latest entry in the fact's history."""

    version: int = 0
    base: int = 0
    last: int = 0
    appends: int = 0
    kind: str = "unset"
    size: int = 0
    author: str | None = None
    promote: bool = False
    stored: str = ""
    folded_from_parts: bool = False

    @property
    def accumulates(self) -> bool:
        """Whether it is a counter or a list that steps add to."""
        return self.folded_from_parts or self.last != self.base

    @property
    def has_appends(self) -> bool:
        return self.kind == "list" and self.last != self.base

    @classmethod
    def parse(cls, row: str | None) -> "FactRow":
        if row is None:
            return cls()
        header, _, stored = row.partition("\n")
        fact = msgspec.json.decode(header, type=cls)
        fact.stored = stored
        return fact


class Entry(NamedTuple):
    """One write in a fact's history. `slot` orders the writes, and `author` is empty for one through a Task."""

    slot: int
    op: str
    kind: str
    version: int
    author: str
    stored: str

    @property
    def assigns(self) -> bool:
        return self.op not in ("increment", "append")

    @classmethod
    def parse(cls, member: str) -> "Entry":
        slot, op, kind, version, author, stored = member.split("\t", 5)
        return cls(int(slot), op, kind, int(version), author, stored)


class NoteRow(Struct, omit_defaults=True):
    """`text` and `args` are JSON in stored form."""

    kind: str
    text: str
    name: str | None = None
    args: str | None = None
    call_id: str | None = None
    key: str | None = None
    step: str | None = None


class Sighting(Struct, omit_defaults=True):
    """How often one kind of value or error came up, with an example and the first steps. `alike` if all are equal."""

    count: int
    text: str
    steps: list[str]
    alike: bool = True


class FieldProfile(Struct, omit_defaults=True):
    """One field across results: how many have it, its commonest kinds of value, and its range if all are numbers."""

    count: int
    kinds: dict[str, Sighting]
    span: tuple[int | float, int | float] | None = None


class Profile(Struct, omit_defaults=True):
    """What a default digest is written from. `ids` has the lowest and highest id of each pattern."""

    statuses: dict[str, int]
    roles: dict[str, int]
    ids: dict[str, tuple[str, str]]
    errors: dict[str, Sighting] = {}
    fields: dict[str, FieldProfile] = {}


class Digest(Struct, omit_defaults=True):
    """A summary of finished steps (level 0) or of digests of the level below. `members` holds their refs."""

    number: int
    level: int
    steps: int
    text: str
    members: list[str] = []
    profile: Profile | None = None


class Presence(Struct, omit_defaults=True):
    """A worker or coordinator in the roster. `task` is the id of the one task that a worker is confined to."""

    roles: tuple[str, ...] = ()
    coordinator: bool = False
    running: int = 0
    slots: int = 0
    task: str | None = None
    id: str = ""
    seen_at: int = 0


class Write(Struct, omit_defaults=True):
    """One change to a fact; lua/lib/facts.lua describes the fields. `promote=None` leaves the mark as it is."""

    key: str
    op: str
    value: str
    kind: str
    size: int
    promote: bool | None = None
    expect: int | None = None
    rerun: bool = False
    slot: int | None = None

    @classmethod
    def of(cls, key: str, op: str, encoded: str, chunks: dict[str, str], promote: bool | None = None) -> "Write":
        kind = "unset" if op == "unset" else "list" if encoded.startswith("[") else "other"
        if encoded[0] in "-0123456789" and len(encoded) <= LONGEST_COUNTER:
            kind, encoded = "number", _without_exponent(encoded)
            if "." in encoded and math.isinf(float(encoded)):
                raise InvalidValue(f"cannot increment fact {key!r}: the total would be too large for a float")
        elif op == "increment":
            raise InvalidValue(f"cannot increment fact {key!r} by a number of over {LONGEST_COUNTER:,} digits")
        return cls(key, op, pack(encoded, chunks), kind, len(encoded.encode()), promote)


def encode_amount(key: str, by: Any) -> str:
    if isinstance(by, bool) or not isinstance(by, int | float):
        raise InvalidValue(f"fact {key!r} can be incremented by an int or a float, not by {type(by).__name__}")
    return encode(by, "by")


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _without_exponent(number: str) -> str:
    if "e" not in number:
        return number
    plain = format(Decimal(number), "f")
    return plain if "." in plain else f"{plain}.0"
