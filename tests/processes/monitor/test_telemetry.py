"""Spans across processes, and log records."""

import json
import logging
import subprocess
import sys

import pytest

from rig.fleet import Fleet
from workmem_dist import Crew, Step, connect, log_context

pytestmark = pytest.mark.anyio

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from workmem_dist import Crew, Retry, Step, sync

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda s: s.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)
crew = Crew()

@crew.agent("flaky")
async def flaky(claim):
    if claim.attempt == 1:
        raise Retry("not yet")
    if claim.step.input == "wait":
        await claim.receive("paid", timeout=0.5)
        await claim.ask("Go on?", timeout=0.01)

@crew.agent("caller")
def caller(claim):
    with trace.get_tracer("app").start_as_current_span("model call"):
        pass

if __name__ == "__main__":
    with sync.connect() as memory:
        with trace.get_tracer("app").start_as_current_span("request"):
            steps = [Step("a", role="flaky"), Step("b", role="caller", after="a"), Step("c", role="own", after="b")]
            task = memory.create_task("Goal", steps, id="t")
        memory.claim("own", wait=30).complete()
"""


def spans_in(lines):
    return [json.loads(line) for line in lines if line.startswith("{")]


@pytest.fixture
async def fleet(real_url, namespace, tmp_path):
    (tmp_path / "traced.py").write_text(TRACED)
    async with Fleet(real_url, namespace, "traced:crew", tmp_path) as fleet:
        await fleet.start("--role", "flaky")
        await fleet.start("--role", "caller")
        yield fleet


async def spans_of(fleet):
    for worker in fleet.workers:
        worker.process.terminate()
        await worker.ended()
    return spans_in(line for worker in fleet.workers for line in worker.lines)


async def test_a_task_is_one_trace_across_processes(fleet, real_url, namespace, monkeypatch):
    monkeypatch.setenv("WORKMEM_URL", real_url)
    monkeypatch.setenv("WORKMEM_NAMESPACE", namespace)
    printed = subprocess.check_output([sys.executable, "traced.py"], text=True)
    spans = spans_in(printed.splitlines()) + await spans_of(fleet)
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert {span["name"]: names.get(span["parent_id"]) for span in spans} == {
        "request": None,
        "workmem create_task": "request",
        **dict.fromkeys(["workmem flaky", "workmem caller", "workmem own"], "workmem create_task"),
        "model call": "workmem caller",
    }
    first, second = (span for span in spans if span["name"] == "workmem flaky")
    assert first["status"] == {"status_code": "ERROR", "description": "Retry: not yet"}
    assert second["attributes"] == {
        "workmem.namespace": namespace,
        "workmem.task_id": "t",
        "workmem.step_id": "a",
        "workmem.attempt": 2,
        "workmem.role": "flaky",
        "workmem.outcome": "complete",
    }


async def test_tasks_whose_creator_does_not_trace_still_get_one_trace_each(fleet, real_url, namespace):
    async with connect(real_url, namespace=namespace) as memory:
        for id in "xy":
            await (await memory.create_task("Goal", [Step("a", role="flaky"), Step("b", role="caller")], id=id)).wait()
    attempts = [span for span in await spans_of(fleet) if span["name"].startswith("workmem")]
    traces = {(span["attributes"]["workmem.task_id"], span["context"]["trace_id"]) for span in attempts}
    assert len(attempts) == 6 and len(traces) == len(dict(traces).values()) == len({id for _, id in traces}) == 2


async def test_a_parked_attempt_names_its_wait_and_is_no_error(fleet, real_url, namespace):
    async with connect(real_url, namespace=namespace) as memory:
        await (await memory.create_task("Goal", [Step("a", role="flaky", input="wait")])).wait()
    endings = [
        (
            span["attributes"]["workmem.outcome"],
            span["attributes"].get("workmem.waits_for"),
            span["status"]["status_code"],
        )
        for span in await spans_of(fleet)
    ]
    assert endings[1:] == [("wait", "message", "UNSET"), ("ask", "answer", "UNSET"), ("complete", None, "UNSET")]


async def test_log_records_name_their_task_step_and_attempt(caplog):
    crew = Crew()

    @crew.agent()
    def agent(claim):
        logging.getLogger("app").warning("from the agent")
        if claim.attempt == 1:
            raise ValueError("once")

    caplog.handler.addFilter(log_context)
    try:
        await crew.arun("Goal", [Step("a")], id="t")
        logging.getLogger("app").warning("from outside")
    finally:
        caplog.handler.removeFilter(log_context)
    assert [(record.name, record.task_id, record.step_id, record.attempt) for record in caplog.records] == [
        ("app", "t", "a", 1),
        ("workmem_dist", "t", "a", 1),
        ("app", "t", "a", 2),
        ("app", None, None, None),
    ]


async def test_a_worker_leaves_logging_to_a_module_that_sets_it_up(real_url, namespace, tmp_path):
    (tmp_path / "logged.py").write_text(
        "import logging\nfrom workmem_dist import Crew, PermanentError\n"
        "logging.basicConfig(format='mine %(step_id)s %(attempt)s')\n"
        "crew = Crew()\n@crew.agent()\ndef fail(claim): raise PermanentError\n"
    )
    async with Fleet(real_url, namespace, "logged:crew", tmp_path) as fleet:
        worker = await fleet.start()
        async with connect(real_url, namespace=namespace) as memory:
            await memory.create_task("Goal", [Step("a")])
        assert await worker.says("mine") == "mine a 1"
        assert not [line for line in worker.lines if "WARNING" in line]
