"""Model calls and tool results as memos, for frameworks that let an adapter answer in their place."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from workmem_dist import Claim
from workmem_dist.integrations.bridge import Bridge, Said, Window, digest

T = TypeVar("T")


class Codec(NamedTuple):
    """`dump` gives None, or raises TypeError or ValueError, for what it cannot keep. That call is then made again."""

    dump: Callable[[Any], str | None]
    load: Callable[[str], Any]


class _NothingKept(Exception):
    pass


class ReplayingBridge(Bridge):
    """A later attempt gets the same opening, and so comes to the same calls, which are known by what led to them."""

    def __init__(self, claim: Claim, budget: int, reply_tokens: int) -> None:
        super().__init__(claim, budget, reply_tokens)
        self._turn = ""
        self._calls: Counter[str] = Counter()

    async def opening(self) -> str:
        fresh = super().opening

        async def first() -> tuple[str, int]:
            return (text := await fresh()), self._contexts[text]

        text, tokens = await self._memo(f"agent {self._run} opening", first, type=tuple[str, int])
        self._contexts[text] = tokens
        return str(text)

    async def model_call(self, history: Iterable[Said], call: Callable[[], Awaitable[T]], codec: Codec) -> T:
        """`call` fits the history to the budget and calls the model. A replay does neither, and costs nothing."""
        self._turn = digest(list(history))
        return await self.part(f"model {self._turn}", call, codec)

    async def part(self, name: str, call: Callable[[], Awaitable[T]], codec: Codec) -> T:
        """A part of the run that may note turns and start afresh. A replay knows that it did."""
        before, noted = self._window, self._noted.copy()

        def changes() -> str:
            # A context is stored with the call that began with it, and with no later one.
            window = self._window
            window = window._replace(context=None) if window.context == before.context else window
            return json.dumps([window, {turn: self._noted[turn] for turn in self._noted - noted}])

        def restore(stored: str) -> None:
            fields, newly_noted = json.loads(stored)
            window = Window(*fields)
            self._window = window._replace(context=window.context or self._window.context)
            if window.context:
                self._contexts[window.context] = window.size
            self._noted |= Counter(newly_noted)

        return await self._kept(name, call, codec, changes, restore)

    async def first(self, name: str, value: str | None) -> str | None:
        """The value that was first given under this name, in any attempt. None only looks."""

        def keep() -> str:
            if value is None:
                raise _NothingKept
            return value

        with suppress(_NothingKept), self._watched(lambda error: not isinstance(error, _NothingKept)):
            return str(await self._memo(f"agent {self._run} first {name}", keep))
        return None

    async def fit_once(self, history: Sequence[Said]) -> tuple[str | None, int]:
        """For a framework that prepares a request in one hook and sends it in another, through `call`."""
        window = Codec(lambda _: "", lambda _: (self._window.context, self._window.cut))
        return await self.model_call(history, lambda: self.fit(history), window)

    async def call(self, identity: Any, call: Callable[[], Awaitable[T]], codec: Codec) -> T:
        """Work that belongs to the newest turn, such as a tool."""
        turn = self._turn
        try:
            return await self._kept(f"call {digest([turn, identity])}", call, codec, str, lambda _: None)
        finally:
            self._turn = turn  # An agent inside the tool has turns too, which a replay skips.

    async def _kept(
        self,
        name: str,
        call: Callable[[], Awaitable[T]],
        codec: Codec,
        changes: Callable[[], str],
        restore: Callable[[str], None],
    ) -> T:
        results: list[T] = []
        errors: list[BaseException] = []

        async def run() -> tuple[str | None, str]:
            try:
                results.append(await call())
                self.raise_if_stopped()  # The framework may have turned the stop into a result.
            except BaseException as error:
                errors.append(error)
                self._calls[name] -= 1  # The framework may try the same call again.
                raise
            try:
                return codec.dump(results[0]), changes()
            except (TypeError, ValueError):
                return None, changes()

        self._calls[name] += 1
        # What the call itself raises is the framework's to handle.
        with self._watched(lambda error: error not in errors):
            stored, changed = await self._memo(f"agent {self._run} {name} {self._calls[name]}", run)
        if results:
            return results[0]
        restore(changed)
        return await call() if stored is None else codec.load(stored)
