"""Which client holds which claim, and whether that client is still there."""

import asyncio
import itertools
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from workmem_dist import Claim, WorkmemError

# The session of the client whose call is being served. Over HTTP, it may have none.
caller: ContextVar[str | None] = ContextVar("caller", default=None)


@dataclass
class Holding:
    claim: Claim
    session: str | None
    seen_at: float = field(default_factory=time.monotonic)
    added: list[str] = field(default_factory=list)
    empty_looks: Counter[str] = field(default_factory=Counter)


class Holdings:
    """With `idle`, many clients share it. One without a session is known only by its claims' secret names."""

    def __init__(self, idle: float | None = None) -> None:
        self.idle = idle
        self._held: dict[str, Holding] = {}
        self._numbers = itertools.count(1)
        self._present: Counter[str] = Counter()

    def add(self, claim: Claim) -> str:
        name = f"claim-{next(self._numbers) if self.idle is None else secrets.token_hex(12)}"
        self._held[name] = Holding(claim, caller.get())
        return name

    def get(self, name: str) -> Holding | None:
        holding = self._held.get(name)
        return holding if holding and holding.session == caller.get() else None

    def listed(self) -> dict[str, Claim]:
        """The caller's, if it can be told from the others."""
        if self.idle is not None and caller.get() is None:
            return {}
        return {name: holding.claim for name, holding in self._held.items() if self.get(name)}

    def forget(self, name: str) -> None:
        self._held.pop(name, None)

    @contextmanager
    def present(self, owner: str) -> Iterator[None]:
        """Goes around a request of this session, or a call that names this claim."""
        self._present[owner] += 1
        try:
            yield
        finally:
            self._present -= Counter([owner])
            for name in self._of(owner):
                self._held[name].seen_at = time.monotonic()

    async def hand_back(self, owner: str) -> None:
        for holding in [self._held.pop(name) for name in self._of(owner)]:
            with suppress(WorkmemError):  # It is lost already, or ends with its lease.
                await holding.claim.release()

    async def hand_back_idle(self) -> None:
        """Runs until cancelled."""
        assert self.idle
        while True:
            await asyncio.sleep(min(self.idle / 4, 5))
            for name, holding in list(self._held.items()):
                is_present = name in self._present or holding.session in self._present
                if not is_present and time.monotonic() - holding.seen_at > self.idle:
                    await self.hand_back(name)

    def _of(self, owner: str) -> list[str]:
        return [name for name, holding in self._held.items() if owner in (name, holding.session)]
