"""Background tasks and timed waits on the asyncio loop."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
CLEANUP_SECONDS, GRACE_SECONDS = 2, 10


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Returns with the event cleared, once it was set or the time is up. True if it was set before then."""
    in_time = True
    if not event.is_set():
        loop = asyncio.get_running_loop()
        timer = loop.call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
        in_time = loop.time() < timer.when()
    event.clear()
    return in_time


async def stop_tasks(tasks: Iterable[asyncio.Task[Any]], seconds: float | None = CLEANUP_SECONDS) -> None:
    """Cancels tasks and gives them time to clean up."""
    await outlast([task for task in tasks if task.cancel()], seconds)


async def outlast(tasks: Collection[asyncio.Task[Any]], seconds: float | None = None) -> None:
    """Waits for tasks to end. The caller's own cancellation is put off until then, or passed on after `GRACE_SECONDS`.

    A closing event loop cancels a task twice: itself, and through the task that started it.
    """
    deadline, cancellation = math.inf if seconds is None else time.monotonic() + seconds, None
    while (pending := [task for task in tasks if not task.done()]) and (left := deadline - time.monotonic()) > 0:
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(pending, timeout=None if left == math.inf else left)
        except asyncio.CancelledError as error:
            deadline, cancellation = min(deadline, time.monotonic() + GRACE_SECONDS), error
    if cancellation:
        for task in pending:
            task.cancel()
        raise cancellation


@asynccontextmanager
async def in_background(*coroutines: Coroutine[Any, Any, Any]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield tasks
    finally:
        await stop_tasks(tasks, None)


async def first_of(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """What the first to end returns or raises, as itself and not in an exception group. The rest are cancelled."""
    async with in_background(*coroutines) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()


async def first_failure(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Raises what ends the first of some tasks that should not end."""
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Runs users' blocking code. If it hangs, cancelling this leaves it behind, and the process can still exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except (StopIteration, GeneratorExit, KeyboardInterrupt) as error:  # Each means more to whoever awaits it.
                future.set_exception(as_ordinary(error))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="workmem-agent", daemon=True).start()
    return await asyncio.wrap_future(future)


def as_ordinary(error: BaseException) -> RuntimeError:
    ordinary = RuntimeError(f"{type(error).__name__}: {error}".removesuffix(": "))
    ordinary.__cause__ = error
    return ordinary


async def shielded(close: Callable[[], Awaitable[None]]) -> None:
    with anyio.CancelScope(shield=True):
        await close()


async def call_any(fn: Callable[..., Any], *args: Any) -> Any:
    """Calls an async function, or a plain one on a thread, where it may block."""
    result = fn(*args) if inspect.iscoroutinefunction(fn) else await in_thread(fn, *args)
    return await result if inspect.isawaitable(result) else result
