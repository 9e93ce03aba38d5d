"""Makes an event loop that was created before a fork fit for use in the child."""

import asyncio

from workmem_dist.model.forks import after_fork, leave_alone


def renew_after_fork(loop: asyncio.AbstractEventLoop) -> None:
    if isinstance(loop, asyncio.SelectorEventLoop):
        after_fork(loop, _renew)


def _renew(loop: asyncio.SelectorEventLoop) -> None:
    """The child would share the parent's selector and wake-up pipe, run its tasks too, and wait for its threads."""
    if loop.is_closed():
        return
    leave_alone(vars(loop).copy(), asyncio.all_tasks(loop))
    factory, handler, debug = loop.get_task_factory(), loop.get_exception_handler(), loop.get_debug()
    asyncio.SelectorEventLoop.__init__(loop)
    loop.set_task_factory(factory)
    loop.set_exception_handler(handler)
    loop.set_debug(debug)
