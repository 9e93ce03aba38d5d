"""The order workflow of examples/crew."""

import importlib
import subprocess
import sys
from decimal import Decimal

import pytest
from support import ROOT, running, until

from workmem_dist import TaskFailed

pytestmark = pytest.mark.anyio


@pytest.fixture
async def orders(memory, monkeypatch):
    """The example's module, with its crew at work."""
    monkeypatch.syspath_prepend(ROOT)
    orders = importlib.import_module("examples.crew.orders")
    async with running(orders.crew.work(memory)):
        yield orders


@pytest.fixture
def ledger(orders, monkeypatch):
    monkeypatch.setattr("examples.crew.payments.ledger", ledger := [])
    return ledger


async def failure_of(task):
    with pytest.raises(TaskFailed) as failed:
        await task.wait(30)
    return failed.value.outcome


async def test_a_small_order_needs_nobody(memory, orders, ledger):
    outcome = await (await orders.place(memory, orders.Order("lamp", 2, "FR"))).wait(30)
    assert outcome.results["notify"] == "Your order is on its way. 2 x lamp by road: 71.00 EUR, paid."
    assert "refund" not in outcome.results
    assert ledger == [Decimal(71)]


async def test_a_large_order_is_charged_only_after_approval(memory, orders, ledger):
    task = await orders.place(memory, orders.Order("desk", 3, "US"))
    await until(task, "step.waiting", "approve")
    assert "1260.00 EUR" in (await task.snapshot()).steps["approve"].question
    assert ledger == []
    await task.answer("approve", "yes")
    await task.wait(30)
    assert ledger == [Decimal(1260)]


async def test_a_refused_order_is_not_charged(memory, orders, ledger):
    task = await orders.place(memory, orders.Order("desk", 3, "US"))
    await until(task, "step.waiting", "approve")
    await task.answer("approve", "no")
    assert (await failure_of(task)).results["notify"] == "We could not fulfil your order."
    assert ledger == []


@pytest.mark.parametrize(("item", "quantity", "step"), [("sofa", 1, "validate"), ("lamp", 41, "stock")])
async def test_an_order_that_cannot_be_met_is_not_charged(memory, orders, ledger, item, quantity, step):
    outcome = await failure_of(await orders.place(memory, orders.Order(item, quantity, "DE")))
    assert "PermanentError" in outcome.errors[step]
    assert ledger == []


async def test_an_order_that_cannot_be_shipped_is_refunded(memory, orders, ledger):
    outcome = await failure_of(await orders.place(memory, orders.Order("desk", 1, "AQ")))
    assert "no carrier delivers to AQ" in outcome.errors["shipping"]
    assert outcome.results["notify"].endswith("We have refunded 420.00 EUR.")
    assert ledger == [Decimal(420), Decimal(-420)]


async def test_a_corrected_order_asks_before_it_charges_again(memory, orders, ledger):
    task = await orders.place(memory, orders.Order("lamp", 2, "FR"))
    await task.wait(30)
    await task.correct("order", orders.Order("lamp", 3, "FR"))
    await until(task, "step.waiting", "charge")
    await task.answer("charge", "yes")
    assert (await task.wait(30)).results["invoice"] == "3 x lamp by road: 71.00 EUR, paid"
    assert ledger == [Decimal(71)]


@pytest.mark.parametrize(("typed", "code", "told"), [("Yes\n", 0, "on its way"), ("", 1, "could not fulfil")])
def test_the_program_asks_at_the_terminal(typed, code, told):
    command = [sys.executable, "-m", "examples.crew.place_order", "desk", "3", "DE"]
    done = subprocess.run(command, cwd=ROOT, input=typed, capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    assert "Approve an order of 1260.00 EUR?" in done.stdout
    assert told in done.stdout
    assert "Traceback" not in done.stderr
