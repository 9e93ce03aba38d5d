"""OpenTelemetry spans. A task stores the span that created it, and every attempt, in any process, is its child."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from workmem_dist.store.advance import Grant
from workmem_dist.store.schema.keys import task_id_of

if TYPE_CHECKING:
    from opentelemetry.trace import Span


def is_on() -> bool:
    """Whoever sets up a tracer provider has imported OpenTelemetry, so other programs never pay for that import."""
    trace: Any = sys.modules.get("opentelemetry.trace")
    return bool(trace) and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@contextmanager
def creating(task_id: str, namespace: str) -> Iterator[str | None]:
    """Yields the W3C traceparent for the task to store."""
    if not is_on():
        yield None
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes = {"workmem.namespace": namespace, "workmem.task_id": task_id}
    tracer = trace.get_tracer("workmem_dist")
    with tracer.start_as_current_span("workmem create_task", kind=trace.SpanKind.PRODUCER, attributes=attributes):
        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier)
        yield carrier.get("traceparent")


def start_attempt(grant: Grant, role: str, namespace: str) -> "Span | None":
    if not is_on():
        return None
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # Where the creator did not trace, every worker works out the same parent from the task's handle.
    digest = hashlib.sha256(grant.handle.encode()).hexdigest()
    parent = {"traceparent": grant.traceparent or f"00-{digest[:32]}-{digest[32:48]}-01"}
    attributes: dict[str, Any] = {
        "workmem.namespace": namespace,
        "workmem.task_id": task_id_of(grant.handle),
        "workmem.step_id": grant.step,
        "workmem.attempt": grant.attempt,
        "workmem.role": role,
    }
    context = TraceContextTextMapPropagator().extract(parent)
    return trace.get_tracer("workmem_dist").start_span(f"workmem {role}", context, trace.SpanKind.CONSUMER, attributes)


def inside(span: "Span | None") -> AbstractContextManager[Any]:
    """Makes the span the parent of those that a handler starts."""
    if span is None:
        return nullcontext()
    from opentelemetry import trace

    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def end_attempt(span: "Span | None", outcome: str | None, error: str | None, waits_for: str | None) -> None:
    if span is not None:
        from opentelemetry.trace import StatusCode

        if outcome == "wait" and waits_for:
            span.set_attribute("workmem.waits_for", waits_for)
            outcome = "ask" if waits_for == "answer" else outcome
        span.set_attribute("workmem.outcome", "fail" if error else outcome or "abandoned")
        if error:
            span.set_status(StatusCode.ERROR, error)
        span.end()
