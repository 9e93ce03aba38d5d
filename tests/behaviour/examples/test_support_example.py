"""The support crew of examples/crew."""

import importlib
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from support import ROOT, running, until

from workmem_dist import NotFound, TaskFailed

pytestmark = pytest.mark.anyio


@pytest.fixture
async def desk(memory, monkeypatch, tmp_path):
    """The example's module, with its crew at work."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("PROMPT_FOLDER", str(tmp_path))
    monkeypatch.setattr("examples.crew.model.SECONDS_PER_CALL", 0)
    desk = importlib.import_module("examples.crew.support")
    await desk.teach_procedures(memory)
    async with running(desk.crew.work(memory)):
        yield desk


async def test_a_resolution_outlives_its_task_for_that_customer_alone(desk, memory, tmp_path):
    start = datetime.now(UTC).replace(microsecond=0)
    first = await desk.open_ticket(memory, 4821, "Acme", "We were charged twice in March.", retention=1)
    resolution = (await first.wait(30)).results["resolution"]
    assert "refund the difference to the original card" in resolution
    await until(memory, "task.deleted")
    with pytest.raises(NotFound):
        await first.snapshot()

    (record,) = [record async for record in memory.export_records("customer:Acme")]
    assert (record.key, record.value, record.task_id) == ("ticket 4821", resolution, first.id)
    assert (record.step_id, record.author) == ("resolution", "resolver")
    assert start <= record.at <= datetime.now(UTC)
    asked, answered = await memory.session("ticket-4821").history()
    assert (asked.role, answered.role) == ("user", "assistant")
    assert resolution in answered.text

    for number, customer, recalls in [(4907, "Acme", True), (4912, "Globex", False)]:
        later = await desk.open_ticket(memory, number, customer, "We were charged twice in April.")
        reply = (await later.wait(30)).results["resolution"]
        assert "refund the difference" in reply
        assert (f"ticket 4821 on {record.at:%Y-%m-%d}" in reply) == recalls
        assert ("twice in March" in (tmp_path / "resolution.txt").read_text(encoding="utf-8")) == recalls


async def test_a_ticket_that_fails_leaves_no_record(desk, memory):
    task = await desk.open_ticket(memory, 1, "Acme", "Printer smokes.")
    with pytest.raises(TaskFailed, match="no procedure"):
        await task.wait(30)
    assert {record.scope async for record in memory.export_records()} == {"procedures"}


def test_the_program_tells_the_story():
    command = [sys.executable, "-m", "examples.crew.solve_tickets"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    replies = [line for line in done.stdout.splitlines() if line.startswith("Ticket")]
    assert ["See also ticket 4821" in reply for reply in replies] == [False, True, False]
    assert done.stdout.count("promoted to") == done.stdout.count("working memory deleted") == 3
