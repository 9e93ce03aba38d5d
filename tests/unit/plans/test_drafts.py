"""`parse_plan` takes the final plan or refuses the reply."""

import json

import pytest

from workmem_dist import InvalidPlan, parse_plan


def forms(id):
    data, yaml = json.dumps({"steps": [{"id": id}]}), f"steps:\n  - id: {id}"
    return [data, yaml, f"```json\n{data}\n```", f"```yaml\n{yaml}\n```"]


PAIRS = [(draft, final) for draft in forms("draft") for final in forms("final")]


@pytest.mark.parametrize(
    "shape",
    [
        "One idea:\n{}\nNo.\n</think>\n\n{}",
        "<thinking>\n{}\n</thinking>\n{}",
        "<think>Hm.</think><Reasoning>\n{}\n</reasoning>\n{}",
    ],
)
def test_reasoning_is_skipped(shape):
    for pair in PAIRS:
        assert [step.id for step in parse_plan(shape.format(*pair))] == ["final"]


@pytest.mark.parametrize("shape", ["{}\n\nOr rather\n\n{}", "{1}\n\n<think>\n{0}\n</think>\n"])
def test_two_plans_are_refused_in_any_mix_of_forms(shape):
    for pair in PAIRS:
        with pytest.raises(InvalidPlan):
            parse_plan(shape.format(*pair))


@pytest.mark.parametrize(
    "shape",
    [
        "A plan looks like this, for example:\n\n{}\n\nWhat is the goal?",
        "Here is a first draft:\n\n{}",
        "Well. <thinking>\n\n{}",
        "{}\n\nThat will not do.</think> I cannot plan this.",
    ],
)
def test_a_draft_alone_is_refused(shape):
    for draft in forms("draft"):
        with pytest.raises(InvalidPlan):
            parse_plan(shape.format(draft))


def test_a_step_may_speak_of_tags_and_examples():
    text = "Strip <think> and </think>, for example:"
    for reply in (json.dumps([{"id": "a", "instruction": text}]), f"- id: a\n  instruction: |-\n    {text}"):
        assert parse_plan(reply)[0].instruction == text
