"""A node or a tool while it runs. It is replayed whole once it has finished, and runs again from its start if not."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import BaseMessage

from workmem_dist.integrations.bridge import Detour, digest
from workmem_dist.integrations.langchain.history import to_send, turns_beside_context, with_context_ids
from workmem_dist.integrations.langchain.outputs import Outputs
from workmem_dist.integrations.replay import Codec, ReplayingBridge

running: ContextVar["Work | None"] = ContextVar("running", default=None)


class FreshStart(Detour):
    """Unwinds a node before its model is called. It is no Exception, so that no retry or fallback takes it for one."""

    def __init__(self, context: str) -> None:
        super().__init__("the call was not made, as the agent starts afresh")
        self.context = context


class Work:
    """`is_open` marks a node of the user's own, in which anything may follow a model call or a tool."""

    def __init__(
        self, bridge: ReplayingBridge, label: str, key: str, messages: Sequence[BaseMessage], is_open: bool = False
    ) -> None:
        self.bridge, self.label, self.key, self.messages, self.is_open = bridge, label, key, messages, is_open
        self.can_start_afresh = self.has_just_started_afresh = self.has_called_a_model = self.has_run_a_tool = False
        self.request: list[BaseMessage] | None = None  # What the next model call is about to be sent.
        self.tool_names: Sequence[str] = ()  # By which that call is told from a middleware's own.
        self.tools_done_before: set[str] = set()  # By an attempt that was cut off in this node.
        self.tools_to_mark: list[str] = []  # They have finished, and the journal does not know yet.
        self._has_another_reply = False
        self._counts: Counter[str] = Counter()

    async def kept(self, call: Callable[[], Awaitable[Any]]) -> Any:
        outputs = Outputs(self.messages)

        def dump(value: Any) -> str | None:
            try:
                return outputs.dump(value)
            except (TypeError, ValueError) as error:
                return f"!{error}" if self.has_called_a_model or self.has_run_a_tool else None

        def load(stored: str) -> Any:
            if stored.startswith("!"):
                self.bridge.refuse(
                    f"{self.label} finished in an earlier attempt, but its result could not be kept, as {stored[1:]}: "
                    "return only messages, JSON values, dataclasses or Pydantic models"
                )
            return outputs.load(stored)

        async def run() -> Any:
            await self._find_tools_done_before()
            try:
                return await call()
            finally:
                await self.mark_tools()

        outside = running.set(self)
        try:
            return await self.bridge.part(self.key, run, Codec(dump, load))
        finally:
            running.reset(outside)

    def prepare(self, messages: Sequence[BaseMessage], tool_names: Sequence[str] = ()) -> list[BaseMessage]:
        if not self.can_start_afresh:
            return list(messages)
        self.request, self.tool_names = to_send(with_context_ids(messages, self.messages)), tool_names
        return list(self.request)

    async def before_model(self, sent: Sequence[BaseMessage], settings: Any) -> None:
        """Only here has every guard had its say, so this is where turns become notes."""
        if self.request is None:
            if self.is_open and not self.bridge.has_fitted:
                await self.bridge.record(turn for turn in turns_beside_context(sent) if turn.kind == "tool")
            return
        if self.tool_names and not any(repr(name) in str(settings) for name in self.tool_names):
            return
        turns, self.request = turns_beside_context(with_context_ids(sent, self.request)), None
        if not self.has_just_started_afresh:
            if context := await self.bridge.next_context(turns):
                raise FreshStart(context)
        elif not self.bridge.fits(turns):
            self.bridge.refuse(
                f"{self.label} passes the budget even after a fresh start: "
                "let it send the state's `messages`, or give run_step a larger budget"
            )

    async def after_model(self, reply: Any) -> None:
        self.has_called_a_model, self.has_just_started_afresh = True, False
        if self.is_open:
            said = digest([reply])
            self._has_another_reply |= await self.bridge.first(self._next("reply"), said) != said

    async def answer(self, ask: Callable[[], Awaitable[Any]]) -> Any:
        answer = await ask()
        if self._has_another_reply:
            self.bridge.refuse(
                f"{self.label} ran again for an answer, and its model gave another reply than the one that was "
                "asked about: call the model in one node and `claim.ask` in the next"
            )
        return answer

    async def mark_tools(self) -> None:
        while self.tools_to_mark:
            name, self.has_run_a_tool = self.tools_to_mark.pop(), True
            if self.is_open:
                await self.bridge.first(self._next("tool"), name)

    async def _find_tools_done_before(self) -> None:
        while self.is_open and (name := await self.bridge.first(self._next("tool"), None)):
            self.tools_done_before.add(name)
        self._counts["tool"] -= 1  # That one was not there.

    def _next(self, what: str) -> str:
        self._counts[what] += 1
        return digest([self.key, what, self._counts[what]])
