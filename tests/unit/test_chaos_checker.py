"""The chaos checker passes sound evidence, and names the promise that altered evidence breaks."""

import pytest

from chaos.checker import check
from chaos.evidence import Event, Evidence
from chaos.journal import Entry
from chaos.plans import Plan, Spec


@pytest.fixture
def evidence():
    plan = Plan("t1", [Spec("s", 0, ["alpha"], ["once", "stub"], way="read")], {"alpha": 1}, [("alpha", 2)])
    events = [
        Event("task.created", None, {}),
        Event("step.started", "s", {"attempt": "1"}),
        Event("step.succeeded", "s", {}),
        Event("step.waiting", "s", {}),
        Event("step.answered", "s", {}),
        Event("step.started", "s", {"attempt": "2"}),
        Event("step.succeeded", "s", {}),
        Event("task.succeeded", None, {}),
    ]
    results = {"s": {"value": 3, "run": "second", "receipt": "first", "stub": 1}}
    facts = {"alpha": "alpha is 2", "stub": "stub is 1", "calls": 0}
    return Evidence(plan, status="succeeded", results=results, facts=facts, events=events)


def broken(evidence, shown=2):
    journal = [
        Entry("shown", "s", 1, "first", {"alpha": 1}),
        Entry("effect", "s", 1, "first", {}),
        Entry("shown", "s", 2, "second", {"alpha": shown}),
        Entry("returned", "s", 2, "second", {"result": evidence.results["s"], "inputs": {}}),
    ]
    return {breach.promise for breach in check(evidence, journal)}


def test_sound_evidence_passes(evidence):
    assert broken(evidence) == set()


def test_a_result_that_stands_on_a_corrected_value(evidence):
    assert broken(evidence, shown=1) == {"11"}


def test_a_gap_in_the_stubs(evidence):
    evidence.results["s"]["stub"] = 2
    assert broken(evidence) == {"11"}


def test_a_stub_that_did_not_land(evidence):
    evidence.facts["stub"] = "stub is 0"
    assert broken(evidence) == {"11"}


def test_a_redo_that_nobody_agreed_to(evidence):
    evidence.events = [event for event in evidence.events if event.type != "step.answered"]
    assert broken(evidence) == {"12"}


def test_a_skip_that_nobody_agreed_to(evidence):
    evidence.events.append(Event("step.skipped", "s", {}))
    assert broken(evidence) == {"12"}


def test_a_sound_task_that_fails_for_good(evidence):
    evidence.events.append(Event("task.failed", None, {"detail": "a script failed on its data"}))
    assert "16" in broken(evidence)


@pytest.mark.parametrize(
    ("failure", "promises"),
    [("task 't1' has failed for good: lost keys", set()), ("task 't1' failed at step 's'", {"16"}), ("", {"16"})],
)
def test_a_damaged_task_must_fail_by_name(evidence, failure, promises):
    evidence.plan.damage, evidence.failure = ("DEL", "steps"), failure
    assert broken(evidence) == promises


@pytest.mark.parametrize(("between", "promises"), [("step.lost", {"13"}), ("step.conflicted", set())])
def test_work_that_was_kept_and_is_paid_for_again(evidence, between, promises):
    evidence.events[2:5] = [Event(between, "s", {})]
    journal = [Entry("kept", "s", 1, "first", {"work": "turn"}), Entry("paid", "s", 2, "second", {"work": "turn"})]
    assert {breach.promise for breach in check(evidence, journal)} & {"13"} == promises
