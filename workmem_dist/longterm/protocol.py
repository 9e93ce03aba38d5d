"""What a long-term store must do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from workmem_dist.model.records import Record

DEFAULT_SCOPE = "default"


class Origin(NamedTuple):
    """The task that promotes a record. `handle` names its incarnation, and `epoch` rises when it is reopened."""

    handle: str
    epoch: int


class LongTermStore(Protocol):
    """One namespace's records. Every method raises `Unavailable` when the store cannot be reached."""

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        """Store each record under its id, durably. An id counts once for each origin.

        Nothing lands in a scope where a later epoch has superseded `origin`.
        """

    async def supersede(self, scope: str, origin: Origin) -> None:
        """Withdraw what earlier epochs of this handle added, and refuse what they add later. Safe to repeat.

        A record stays while anyone else has added the same value for its key.
        """

    async def search(self, query: str, scopes: Sequence[str], limit: int) -> list[Record]:
        """The records of these scopes that bear on the query, best first."""

    async def close(self) -> None:
        """Let go of connections and files."""
