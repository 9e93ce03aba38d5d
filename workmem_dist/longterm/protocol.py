"""What a long-term store must do."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from workmem_dist.model.records import Record

DEFAULT_SCOPE = "default"


class LongTermStore(Protocol):
    """One namespace's records. Every method raises `Unavailable` when the store cannot be reached."""

    async def add(self, records: Mapping[str, Record]) -> None:
        """Store each record under its id, durably. An id that was added before is left as it is."""

    async def search(self, query: str, scopes: Sequence[str], limit: int) -> list[Record]:
        """The records of these scopes that bear on the query, best first."""

    async def close(self) -> None:
        """Let go of connections and files."""
