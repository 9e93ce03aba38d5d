"""The agent of examples/support, without its web app."""

import pytest
from support import eventually, running

from examples.crew import payments
from examples.crew.support import teach_procedures
from examples.support.agent import FOLLOW_UP, Desk, crew_at, open_ticket
from examples.support.model import scripted

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
async def shop(memory, monkeypatch):
    monkeypatch.setattr("examples.support.model.SECONDS_A_WORD", 0)
    monkeypatch.setattr(payments, "ledger", [])
    await teach_procedures(memory)


async def lines_of(ticket):
    """Nothing is replaced here, so a line that was sent twice shows."""
    lines = {}
    async for item in ticket.output():
        lines[item.data["line"]] = lines.get(item.data["line"], "") + item.data["text"]
    return list(lines.values())


async def question_of(ticket):
    async def look():
        return (await ticket.snapshot()).steps["chat"].question

    return await eventually(look)


async def test_a_steered_refund_escalates_and_the_silent_customer_gets_a_follow_up(memory):
    ticket = await open_ticket(memory, "t1", "Acme", "I was charged twice, 120 EUR")
    await ticket.send("message", "Sorry, 210 EUR", step="chat")
    async with running(crew_at(Desk(scripted, 0.15, 0.15)).work(memory)):
        lines = await lines_of(ticket)
    assert lines[2] == "Sorry, 210 EUR"
    assert lines[4:] == [
        "For the supervisor: refund 210 EUR? (request 2)",
        "For the manager: refund 210 EUR? (request 2)",
        "Nobody was there to approve the refund, so it was not made.",
        FOLLOW_UP,
    ]
    assert payments.ledger == []


@pytest.mark.parametrize(("answer", "paid"), [(True, [-120]), (False, []), ("no", [])])
async def test_only_an_approved_refund_is_paid_and_only_once(memory, answer, paid):
    ticket = await open_ticket(memory, "t1", "Acme", "I was charged twice, 120 EUR")
    async with running(crew_at(Desk(scripted, 60, 0.15)).work(memory)):
        await ticket.answer("chat", answer, question=await question_of(ticket))
        assert ("agreed" if paid else "refused") in (await ticket.wait(30)).results["chat"]
    assert payments.ledger == paid


async def test_a_closed_ticket_is_remembered_for_that_customer_alone(memory):
    async with running(crew_at(Desk(scripted, 60, 0)).work(memory)):
        for id, customer, recalls in [("t1", "Acme", False), ("t2", "Acme", True), ("t3", "Globex", False)]:
            ticket = await open_ticket(memory, id, customer, "My parcel is late")
            assert ("ticket t1" in (await ticket.wait(30)).results["chat"]) == recalls
    assert ["trace it" in turn.text for turn in await memory.session("customer:Acme").history()] == [True, True]
