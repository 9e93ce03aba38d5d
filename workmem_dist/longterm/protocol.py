"""What a long-term store must do."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from workmem_dist.model.records import Record


class Origin(NamedTuple):
    """The task that promotes a record. `handle` names its incarnation, and `epoch` rises when it is reopened."""

    handle: str
    epoch: int


class LongTermStore(Protocol):
    """One namespace's records. Every method raises `Unavailable` when the store cannot be reached."""

    async def add(self, records: Mapping[str, Record], origin: Origin | None = None) -> None:
        """Store each record under its id, durably. An id counts once for each origin.

        Dates order the versions of a key, then arrival. A value equal to the version before or after adds no record.
        Nothing lands in a scope where a later epoch has superseded `origin`.
        """

    async def supersede(self, scope: str, origin: Origin) -> None:
        """Withdraw what earlier epochs of this handle added, and refuse what they add later. Safe to repeat.

        A record stays while anyone else has added the same value for its key.
        """

    async def search(self, query: str, scopes: Sequence[str], limit: int, *, strict: bool = False) -> list[Record]:
        """The records of these scopes that bear on the query, best first.

        `strict` drops weak matches: a store answers it with `strict.search_strictly(self, query, scopes, limit)`.
        """

    async def forget(self, scope: str, key: str | None = None) -> int:
        """Erase every version of a key, or the whole scope, index included. Returns how many records went.

        Ids added with an origin stay taken, and a handle cannot add the same key and value again in any epoch.
        Ids added without an origin are freed, so a backup can be imported again.
        """

    def export(self, scope: str | None = None) -> AsyncIterator[Record]:
        """Every record of a scope, or of all scopes, oldest first within a key. Read in pages, not as a snapshot."""

    async def close(self) -> None:
        """Let go of connections and files."""


@runtime_checkable
class MigratingStore(Protocol):
    """A store with a format of its own."""

    async def migrate(self, progress: Callable[[str], None]) -> None:
        """Bring what an earlier release wrote to today's format."""


@runtime_checkable
class LongTermSetting(Protocol):
    """What `long_term=` takes in place of a URL."""

    @property
    def name(self) -> str:
        """The store's identity. It is kept in Redis and shown in errors, so it holds no password."""

    def bind(self, namespace: str) -> LongTermStore:
        """That namespace's records. Nothing is read or written until their first use."""
