"""Callbacks that see every chat model and tool in a graph, also those inside tools, with what they are really sent."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import ahandle_event
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config

from workmem_dist.integrations.bridge import TOOL_PREFIX, Settle, Stopped
from workmem_dist.integrations.langchain.work import FreshStart, running
from workmem_dist.integrations.replay import ReplayingBridge


def watchers(bridge: ReplayingBridge) -> list[BaseCallbackHandler]:
    return [starts := _Starts(), _Watcher(bridge, starts.on_the_loop)]


class _Refused(BaseException):
    """Under a plain `invoke`, LangChain only logs a callback's Exception, and then makes the call."""


class _Starts(BaseCallbackHandler):
    """Only a plain callback runs on the caller's thread, and so can tell which calls began on the event loop's."""

    run_inline = True

    def __init__(self) -> None:
        self.on_the_loop: set[UUID] = set()
        self._thread = threading.current_thread()

    def on_tool_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if threading.current_thread() is self._thread:
            self.on_the_loop.add(run_id)

    on_chat_model_start = on_tool_start


class _Watcher(AsyncCallbackHandler):
    raise_error = True

    def __init__(self, bridge: ReplayingBridge, on_the_loop: set[UUID]) -> None:
        self._bridge, self._on_the_loop, self._loop = bridge, on_the_loop, asyncio.get_running_loop()
        self._open: dict[UUID, Settle] = {}
        self._tools: dict[UUID, str] = {}

    async def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        if self._blocks_the_loop(run_id):
            self._refuse("a model's `invoke` inside an `async def` blocks the worker: await its `ainvoke`")
        await self._at_home(self._start(messages[0], details.get("invocation_params", {}), run_id))

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if settle := self._open.pop(run_id, None):
            message = getattr(reply := response.generations[0][0], "message", None)
            await self._at_home(settle((getattr(message, "usage_metadata", None) or {}).get("total_tokens")))
            if work := running.get():
                calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
                await self._at_home(work.after_model([reply.text, calls]))

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if settle := self._open.pop(run_id, None):
            await self._at_home(settle(error))

    async def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **_: Any) -> None:
        # What the memory's tools staged went with the attempt, so they have to run again.
        if (work := running.get()) and not (name := serialized["name"]).startswith(TOOL_PREFIX):
            if name in work.tools_done_before:
                self._refuse(
                    f"{work.label} was cut off after the tool {name!r} had finished, which would now run again: "
                    "run tools in a ToolNode that is a node of its own"
                )
            self._tools[run_id] = name

    async def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if (name := self._tools.pop(run_id, None)) and (work := running.get()):
            work.tools_to_mark.append(name)
            if not self._blocks_the_loop(run_id):
                await self._at_home(work.mark_tools())

    async def _start(self, sent: Any, settings: dict[str, Any], run_id: UUID) -> None:
        try:
            if work := running.get():
                await work.before_model(sent, settings)
        except FreshStart as fresh:
            # Other callbacks, such as a tracer, have heard of this call, which LangChain will never end.
            others = getattr(ensure_config().get("callbacks"), "inheritable_handlers", [])
            await ahandle_event(others, "on_llm_error", "ignore_llm", fresh, run_id=run_id)
            raise
        self._open[run_id] = await self._bridge.reserve([each.content for each in sent], settings.get("tools"))

    def _blocks_the_loop(self, run_id: UUID) -> bool:
        return run_id in self._on_the_loop and asyncio.get_running_loop() is not self._loop

    def _refuse(self, why: str) -> NoReturn:
        def fail() -> None:
            with suppress(Stopped):
                self._bridge.refuse(why)

        if asyncio.get_running_loop() is self._loop:
            self._bridge.refuse(why)
        self._loop.call_soon_threadsafe(fail)
        raise _Refused

    async def _at_home(self, work: Coroutine[Any, Any, None]) -> None:
        """A plain `invoke` runs these callbacks on a loop of its own, where the claim cannot be used."""
        if asyncio.get_running_loop() is self._loop:
            return await work
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        except Stopped:
            raise _Refused from None
