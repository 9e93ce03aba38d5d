"""Lets any log record say which task, step and attempt it came from."""

import logging
from contextvars import ContextVar

FIELDS = ("task_id", "step_id", "attempt")
working_on: ContextVar[tuple[str | None, str | None, int | None]] = ContextVar("working_on", default=(None, None, None))


def log_context(record: logging.LogRecord) -> bool:
    """A logging filter that gives each record `task_id`, `step_id` and `attempt`, which are None outside a step."""
    for name, value in zip(FIELDS, working_on.get(), strict=True):
        record.__dict__.setdefault(name, value)
    return True


log = logging.getLogger("workmem_dist")
log.addFilter(log_context)
