"""What every adapter does for one attempt: turns become notes, prompts become contexts, and tokens are charged."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import msgspec

from workmem_dist import Claim, Context, EffectUnknown, LeaseLost

T = TypeVar("T")
BUDGET, REPLY_TOKENS = 4000, 1000
BYTES_A_TOKEN = 3
# Agents often have a `search` or `read` of their own.
TOOL_PREFIX = "memory_"

# Takes what a model call really used, or nothing if the provider did not say.
Settle = Callable[[int | None], Coroutine[Any, Any, None]]


class Said(NamedTuple):
    """One turn of a framework's history, as `Claim.note` takes it."""

    kind: str
    content: Any
    name: str | None = None
    args: Any = None
    call_id: str | None = None


class MemoryTool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[dict[str, Any] | str], Coroutine[Any, Any, str]]


class Stopped(Exception):
    """Unwinds the framework once the memory has raised. `Bridge.run` raises the cause itself."""


class Bridge:
    def __init__(self, claim: Claim, budget: int, reply_tokens: int) -> None:
        if not isinstance(claim, Claim):
            raise TypeError("run_step needs the claim of an `async def` handler")
        self.request = claim.step.instruction or "Do your step."
        self._claim = claim
        self._budget = budget
        self._reply_tokens = reply_tokens
        self._noted: Counter[tuple[str, str | None, str]] = Counter()
        self._unused: Context | None = None
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Frameworks turn errors into messages and carry on, which a lost step or a spent limit must not allow."""
        vars(self._claim).update(once=self._guarded(self._claim.once), ask=self._guarded(self._claim.ask))
        running = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [running, self._failure]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError as cancelled:
            self._stop(cancelled)  # A framework on a thread cannot be cancelled, only refused.
            raise
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
            for name in ("once", "ask"):
                vars(self._claim).pop(name, None)
        if self._failure.done():
            raise self._failure.result()
        return running.result()

    def tools(self) -> list[MemoryTool]:
        def tool(name: str, description: str, parameters: dict[str, Any]) -> MemoryTool:
            async def call(args: dict[str, Any] | str) -> str:
                with self._watched():
                    return await self._claim.call_tool(name, args)

            return MemoryTool(TOOL_PREFIX + name, f"{description} The context calls this {name}.", parameters, call)

        return [tool(**schema["function"]) for schema in self._claim.tools()]

    async def opening(self) -> str:
        """The first context, for a framework that may never ask for one."""
        self._unused = await self._claim.context(self._budget)
        return self._unused.text

    async def context(self, history: Iterable[Said] = ()) -> Context:
        await self.record(history)
        with self._watched():
            context, self._unused = self._unused or await self._claim.context(self._budget), None
        return context

    async def record(self, history: Iterable[Said]) -> None:
        """Notes the turns that are new. They are told by content, as a framework may drop or reorder old ones."""
        met: Counter[tuple[str, str | None, str]] = Counter()
        for turn in history:
            text = _text_of(turn.content)
            met[identity := (turn.kind, turn.call_id, text)] += 1
            if met[identity] > self._noted[identity] and (text or turn.kind == "tool"):
                self._noted[identity] += 1
                await self.note(turn._replace(content=text))

    async def note(self, turn: Said) -> None:
        self._unused = None
        with self._watched():
            await self._claim.note(
                _text_of(turn.content),
                kind=turn.kind,
                name=_name_of(turn.name),
                args=_arguments_of(turn.args),
                call_id=_name_of(turn.call_id),
            )

    async def reserve(self, *sent: object) -> Settle:
        """Charges an estimate for a model call that is sent these things. It stands unless it is settled."""
        estimate = sum(len(_text_of(part).encode(errors="replace")) for part in sent) // BYTES_A_TOKEN
        reservation = AsyncExitStack()
        with self._watched():
            spent = await reservation.enter_async_context(self._claim.spend(estimate + self._reply_tokens))

        async def settle(actual: int | None) -> None:
            spent.actual = actual or None
            with self._watched():
                await reservation.aclose()

        return settle

    def raise_if_stopped(self) -> None:
        """Safe from any thread."""
        if self._failure.done():
            raise Stopped

    def _guarded(self, method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        """For the agent's own tools. What an effect's function raises is left to the framework."""

        async def call(*args: Any, **options: Any) -> Any:
            with self._watched(
                lambda error: isinstance(error, EffectUnknown | LeaseLost) or not isinstance(error, Exception)
            ):
                return await method(*args, **options)

        return call

    @contextmanager
    def _watched(self, is_fatal: Callable[[BaseException], bool] = lambda _: True) -> Iterator[None]:
        self.raise_if_stopped()
        try:
            yield
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            if not is_fatal(error):
                raise
            self._stop(error)
            raise Stopped from error

    def _stop(self, cause: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_result(cause)


def tool_call_of(message: dict[str, Any]) -> tuple[str, str, str] | None:
    """The id, name and JSON arguments of the one call that a message of a context may make."""
    for call in message.get("tool_calls", ()):
        return call["id"], call["function"]["name"], call["function"]["arguments"]
    return None


def _text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) and _is_text(part) for part in content):
        return "\n".join(part["text"] for part in content)
    return msgspec.json.encode(content, enc_hook=_plain).decode()


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type") in ("text", "input_text", "output_text") and isinstance(part.get("text"), str)


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") and not isinstance(value, type) else str(value)


def _name_of(name: str | None) -> str | None:
    """A model may call a tool by any name at all."""
    return "".join(filter(str.isprintable, name or ""))[:200] or None


def _arguments_of(args: Any) -> Any:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(_text_of(args) or "{}")
    return str(args)
