"""Keeps what ends a handler, or a task that it started, from ending the worker."""

import asyncio
import dis
import signal
from collections.abc import Coroutine
from typing import Any

from workmem_dist.runtime.concurrency import as_ordinary
from workmem_dist.runtime.log_context import working_on


def contain_exits() -> None:
    """asyncio stops its loop when any task raises `SystemExit`. A handler's tasks raise an ordinary error instead."""
    loop = asyncio.get_running_loop()
    if not isinstance(earlier := loop.get_task_factory(), _Factory):
        loop.set_task_factory(_Factory(earlier))


def comes_from_outside(error: BaseException, task: asyncio.Task[Any] | None) -> bool:
    """Whether Ctrl-C was pressed or the task's coroutine is being closed, as opposed to its code raising the same."""
    if isinstance(error, GeneratorExit):
        return task is None or asyncio.current_task(task.get_loop()) is not task
    if not isinstance(error, KeyboardInterrupt):
        return False
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    # Python's own signal handler has no frame and no `raise`. Any other, such as asyncio's, is the last frame.
    if not trace or dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] != "RAISE_VARARGS":
        return True
    handler = signal.getsignal(signal.SIGINT)
    return trace.tb_frame.f_code is getattr(getattr(handler, "func", handler), "__code__", None)


class _Factory:
    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
        in_handler = working_on.get()[0] is not None and asyncio.iscoroutine(coroutine)
        body = _contained(coroutine) if in_handler else coroutine
        task: asyncio.Task[Any] = (
            self._earlier(loop, body, **options) if self._earlier else asyncio.Task(body, loop=loop, **options)
        )
        if in_handler:
            task.add_done_callback(lambda _: coroutine.close())  # It may have been cancelled before it began.
        return task


async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        if comes_from_outside(error, None):
            raise
        raise as_ordinary(error) from error
