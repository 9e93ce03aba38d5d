"""The budget, for adapters that meet a request after the agent's guards have had it."""

from collections.abc import Iterable

from workmem_dist.integrations.bridge import UNNOTED, Said
from workmem_dist.integrations.replay import ReplayingBridge

# Stands for the message that holds the context, which is never noted, whatever the guards have made of it.
CONTEXT = Said("context", None)


class GuardedHistory:
    """Notes what the guards let through. The adapter puts a new context in the framework's own history, for them."""

    def __init__(self, bridge: ReplayingBridge, opening: str) -> None:
        self.opening = self.context = opening
        self._bridge = bridge
        self._replaced: list[Said] = []

    async def starts_afresh(self, request: Iterable[Said]) -> bool:
        """Whether this request must give way to a new `context`."""
        opening = [] if self._replaced else [Said(UNNOTED, self.opening)]
        history = self._replaced + [each for turn in request for each in (opening if turn is CONTEXT else [turn])]
        context, cut = await self._bridge.fit_once(history)
        if context is None or (context, cut) == (self.context, len(self._replaced)):
            return False
        self.context, self._replaced = context, history
        return True

    def restart(self) -> None:
        """The framework has gone back to the opening."""
        self.context, self._replaced = self.opening, []
