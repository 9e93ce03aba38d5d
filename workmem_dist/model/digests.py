"""Summaries of finished steps."""

from msgspec import Struct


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
