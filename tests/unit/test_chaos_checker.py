"""The chaos checker passes sound evidence, and names the promise that altered evidence breaks."""

import pytest

from chaos.checker import check
from chaos.evidence import Event, Evidence, Item, Message
from chaos.journal import Entry
from chaos.plans import COST, PER_MINUTE, SLOTS, Plan, Spec
from chaos.wait_checks import check_limits, check_waits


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


@pytest.fixture
def waited():
    """The evidence and journal of a step that sleeps, asks, receives, shares and emits."""
    events = [
        *(Event("message.sent", "s", {}) for _ in range(3)),
        Event("step.started", "s", {"attempt": "1"}, 10),
        Event("step.waiting", "s", {"for": "timer"}, 10),
        Event("step.started", "s", {"attempt": "2"}, 11),
        Event("step.waiting", "s", {"for": "answer"}, 11),
        Event("step.answered", "s", {"detail": '"go"'}, 12),
        Event("step.started", "s", {"attempt": "3"}, 12),
        Event("step.succeeded", "s", {}, 13),
    ]
    result = {"run": "c", "answer": "go", "mail": [1, 0, 2], "emitted": 2, "heard": True}
    messages = [Message("s", 0, False), Message("s", 1, True), Message("s", 2, True)]
    output = [Item("s", 3, ["s", 3, "c", f"item {number}"], 12.5) for number in range(2)]
    journal = [
        Entry("sleeping", "s", 1, "a", {"at": 10}),
        Entry("woke", "s", 2, "b", {"at": 11, "seconds": 1}),
        Entry("searched", "s", 2, "b", {}),
        Entry("found", "s", 2, "b", {"by": "b"}),
        Entry("searched", "other", 1, "d", {}),
        Entry("returned", "s", 3, "c", {"result": result}),
    ]
    return Evidence(
        Plan("t1", [], {}, []), results={"s": result}, events=events, messages=messages, output=output
    ), journal


SPOILERS = {
    "nothing": (None, lambda seen, log: None),
    "an early waking": ("sleep", lambda seen, log: log[1].data.update(at=10.9)),
    "a second sleep": ("sleep", lambda seen, log: seen.events.append(seen.events[4])),
    "an early timeout": (
        "sleep",
        lambda seen, log: seen.events.append(Event("wait.timed_out", "s", {"for": "message"}, 10)),
    ),
    "a second question": ("ask", lambda seen, log: seen.events.append(seen.events[6])),
    "another answer": ("ask", lambda seen, log: seen.results["s"].update(answer="nobody")),
    "mail out of order": ("message", lambda seen, log: seen.results["s"].update(mail=[2, 1, 0])),
    "lost mail": ("message", lambda seen, log: seen.results["s"].update(mail=[0, 2])),
    "unsure mail twice": ("message", lambda seen, log: seen.results["s"].update(mail=[0, 0, 1])),
    "another step's mail": ("message", lambda seen, log: seen.results.update(other={"run": "d", "job": 2})),
    "a send that landed twice": ("message", lambda seen, log: seen.events.append(seen.events[0])),
    "two payers": ("shared", lambda seen, log: log.append(Entry("found", "other", 1, "d", {"by": "d"}))),
    "an unseen note": ("shared", lambda seen, log: seen.results["s"].update(heard=False)),
    "output out of order": ("output", lambda seen, log: seen.output.reverse()),
    "lost output": ("output", lambda seen, log: seen.output.pop()),
    "a wrong mark": ("output", lambda seen, log: setattr(seen.output[0], "attempt", 2)),
    "late output": ("output", lambda seen, log: seen.output.append(Item("s", 1, ["s", 1, "a", "item 0"], 11))),
}


@pytest.mark.parametrize("fault", SPOILERS)
def test_waits_sharing_and_output(waited, fault):
    promise, spoil = SPOILERS[fault]
    spoil(*waited)
    assert {breach.promise for breach in check_waits(*waited)} == {promise} - {None}


@pytest.mark.parametrize(("kind", "most", "later"), [("inside", SLOTS, 2), ("charged", PER_MINUTE // COST, 60)])
def test_one_too_many_at_a_limit(kind, most, later):
    def entry(since):
        return Entry(kind, "s", 1, "a", {"since": since, "until": since + 1, "gate": "gate 0"})

    assert not list(check_limits([entry(0)] * most + [entry(later)]))
    assert list(check_limits([entry(0)] * most + [entry(0.5)]))


@pytest.mark.parametrize(("winners", "is_sound"), [([], False), (["s/r1"], True), (["s/r0", "s/r1"], False)])
def test_a_race_has_exactly_one_winner(winners, is_sound):
    results = {"s": {"value": 4, "run": "s"}} | {id: {"value": 3, "run": id} for id in winners}
    evidence = Evidence(Plan("t1", [Spec("s", 0, does=["race"])], {"alpha": 1}, []), results=results)
    assert any(breach.detail.startswith("results:") for breach in check(evidence, [])) != is_sound
