"""SIGTERM and Ctrl-C for commands that have something to finish."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def until_signal(work: Coroutine[Any, Any, None], stop: asyncio.Event | None = None) -> int | None:
    """Runs `work`, and returns the number of the signal that cancelled it, if one did.

    With `stop`, the first signal only sets that. Signals after the one that cancels would cut the clean-up
    short, so they are ignored from then on.
    """
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    cancelled_by: int | None = None

    def received(number: int) -> None:
        nonlocal cancelled_by
        if stop and not stop.is_set():
            stop.set()
        elif not cancelled_by:
            cancelled_by = number
            task.cancel()

    def hand_to_loop(number: int, _frame: object) -> None:
        loop.call_soon_threadsafe(received, number)

    # Not the loop's own handlers: removing one restores the default, and a signal in that moment would kill.
    earlier = {number: signal.signal(number, hand_to_loop) for number in STOP_SIGNALS}
    try:
        await task
    except asyncio.CancelledError:
        if not cancelled_by:
            raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_IGN if cancelled_by or (stop and stop.is_set()) else handler)
    return cancelled_by
