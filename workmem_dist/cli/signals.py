"""SIGTERM and Ctrl-C for commands that have something to finish."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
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

    # Windows has no handlers on the loop; there Ctrl-C cancels through asyncio.run.
    with suppress(NotImplementedError):
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, received, number)
    try:
        await task
    except asyncio.CancelledError:
        if not cancelled_by:
            raise
    finally:
        with suppress(NotImplementedError):
            for number in STOP_SIGNALS:
                loop.remove_signal_handler(number)
                if cancelled_by or (stop and stop.is_set()):
                    signal.signal(number, signal.SIG_IGN)
    return cancelled_by
