"""One run of a handler on one step."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from workmem_dist.client.claim import Claim
from workmem_dist.errors import Conflict, LeaseLost, NotFound, Retry
from workmem_dist.runtime import tracing
from workmem_dist.runtime.log_context import working_on
from workmem_dist.runtime.services import Services
from workmem_dist.store.advance import Grant, Report
from workmem_dist.worker.desk import Desk

Handler = Callable[[Claim], Awaitable[Any]]
log = logging.getLogger("workmem_dist")
_WHO = "attempt %d at step %r of task %r"


class Parked(BaseException):
    """Ends a handler whose step is parked. An `except Exception` must not carry on as if there were an answer."""


class Slots(Protocol):
    def occupy(self, attempt: "Attempt") -> None: ...

    def vacate(self, attempt: "Attempt") -> None: ...


class Attempt:
    """It frees its slot just before its last report is sent, so that one call settles it and claims the next."""

    task: asyncio.Task[None]

    def __init__(self, services: Services, grant: Grant, desk: Desk, deps: Any, slots: Slots) -> None:
        self.grant = grant
        self._who = (grant.attempt, grant.step, grant.task.id)
        self.claim = Claim(services, grant, self._send, deps)
        self.claim._parked = Parked
        self.reporting = False
        self._desk = desk
        self._slots = slots
        self._handler_returned = False
        self._handler_reported = False
        self._abandoned = False
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, handlers: Mapping[str, Handler]) -> None:
        claim, span = self.claim, None
        working_on.set((claim.task_id, self.grant.step, claim.attempt))
        try:
            if self.grant.alone and await self._desk.send(claim._report("begin")) != "ok":
                return
            await claim._load()
            if timeout := claim._spec.timeout:
                self._timer = asyncio.get_running_loop().call_later(timeout, self._time_out, timeout)
            span = tracing.start_attempt(self.grant, claim._spec.role, claim._services.namespace.name)
            log.debug(f"{_WHO} has started", *self._who)
            with tracing.inside(span):
                result = await handlers[claim._spec.role](claim)
            self._stop_clock()
            self._handler_returned = True
            if not claim._ended_by:
                await claim.complete(result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            await self._report_failure(error)
        finally:
            self._stop_clock()
            self._slots.vacate(self)
            log.debug(f"{_WHO} has ended: %s", *self._who, claim._ended_by)
            tracing.end_attempt(span, claim._ended_by, claim._error)
            del self.claim  # It refers back to this attempt; without the cycle both are freed at once.

    def abandon(self, report: Report | None) -> None:
        """Gives the step up without waiting for the handler, which may be a thread or deaf to cancellation."""
        if self.reporting or self._abandoned or self.task.done():
            return
        self._abandoned, self.claim._ended_by = True, "abandoned"
        self._stop_clock()
        self._slots.vacate(self)
        if report:
            self._desk.send(report)
        self.task.cancel()

    def lose(self) -> None:
        """A handler that sent a report of its own learns from the outcome whether it still held the step."""
        if not self._handler_reported:
            self.abandon(None)

    def hand_back(self) -> None:
        self.abandon(release_of(self.grant))

    async def _report_failure(self, error: BaseException) -> None:
        self._stop_clock()
        self._handler_returned = True
        cancelled = isinstance(error, asyncio.CancelledError)
        if self._abandoned or (cancelled and self.reporting):
            return
        if cancelled and self._desk.clerk.cancelling():  # The event loop is closing, which is not the step's fault.
            self._desk.send(release_of(self.grant))
            return
        if self.claim._ended_by and isinstance(error, LeaseLost | Conflict | Parked | BaseExceptionGroup):
            log.info("%s", error)
            return
        trace = None if isinstance(error, Retry | LeaseLost) else error
        log.warning(f"{_WHO} failed", *self._who, exc_info=trace)
        with suppress(LeaseLost, NotFound):
            await self.claim.fail(error)

    def _time_out(self, timeout: float) -> None:
        log.warning(f"{_WHO} timed out after %g s", *self._who, timeout)
        report = self.claim._report("fail")
        report.error, report.delay = f"timed out after {timeout:g} s (the step's timeout)", 0
        self.claim._error = report.error
        self.abandon(report)

    def _stop_clock(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _send(self, report: Report) -> Awaitable[str]:
        if not self._handler_returned:
            self._handler_reported = True
            return self._desk.send(report)
        self.reporting = True
        self._slots.vacate(self)
        return self._desk.send(report, self._go_on)

    def _go_on(self) -> None:
        if not self.task.done():
            self.reporting = False
            self._slots.occupy(self)


def release_of(grant: Grant) -> Report:
    return Report(grant.task.handle, grant.step, grant.token, "release")
