"""Remembers work from one context to the next, within a bound on memory."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from workmem_dist.context.tokens import Counter

T = TypeVar("T")
_OVERHEAD = 200  # what an entry weighs beyond its text


class Memo(Generic[T]):
    """Holds about `limit` bytes of results, and starts afresh when full."""

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0
        self._results: dict[Hashable, tuple[T, Counter]] = {}

    def get(self, key: Hashable, count: Counter, size: int, compute: Callable[[], T]) -> T:
        # A counter need not be hashable. Holding it keeps its id from being reused.
        if found := self._results.get((key, id(count))):
            return found[0]
        result = compute()
        self._held += size + _OVERHEAD
        if self._held > self._limit:
            self._results, self._held = {}, size
        self._results[key, id(count)] = result, count
        return result

    def grew(self, size: int) -> None:
        """Accounts for a result that took more memory after it was stored."""
        self._held += size


_counts: Memo[int] = Memo(4_000_000)


def counted(text: str, count: Counter) -> int:
    return _counts.get(text, count, len(text), lambda: count(text))
