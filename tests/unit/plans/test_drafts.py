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
        "◁think▷\n{}\n◁/think▷\n{}",
        "[THINK]\n{}\n[/THINK]\n{}",
        "<|begin_of_thought|>\n{}\n<|end_of_thought|>\n{}",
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
        "First draft (not final):\n\n{}\n\nThat is wrong, let me redo it.",
        "Here is an example of the format:\n\n{}\n\nWhat is your goal?",
        "For example, a plan could look like this:\n\n{}",
        "A plan might look like this:\n\n{}",
        "**Here's a rough draft of the plan to ship it:**\n\n{}",
        "Here is the plan to ship it (not final):\n\n{}",
        "{}\n\nThis is only an example; I need more details.",
        "{}\n\nNote that the above is just a draft.",
        "◁think▷\n{}\n\nHmm, no.",
    ],
)
def test_a_draft_alone_is_refused(shape):
    for draft in forms("draft"):
        with pytest.raises(InvalidPlan):
            parse_plan(shape.format(draft))


@pytest.mark.parametrize("rest", ['```json\n{"ste', "```yaml\nste", "```json", '{"ste', "{", ""])
def test_a_plan_is_refused_if_the_reply_breaks_off_in_another(rest):
    for draft in forms("draft"):
        with pytest.raises(InvalidPlan):
            parse_plan(f"{draft}\n\nNow the final plan:\n{rest}")


@pytest.mark.parametrize(
    "shape",
    [
        "Here is the plan to write a draft:\n\n{}",
        "Here are the steps for collecting an example:\n\n{}",
        "I split the work into research, draft and review:\n\n{}",
        "Following your example, here is the plan:\n\n{}",
        "My first draft had a cycle. Here is the plan:\n\n{}",
        "See [example](a.md) for why. The plan is this:\n\n{}",
        "{}\n\nThe first step writes a draft. You could add more, for example a review.",
        "{}\n\nIt is important to draft early.",
    ],
)
def test_the_words_around_a_final_plan_may_speak_of_drafts_and_examples(shape):
    for final in forms("final"):
        assert [step.id for step in parse_plan(shape.format(final))] == ["final"]


def test_a_step_may_speak_of_tags_and_examples():
    text = "Strip <think> and </think>, for example:"
    for reply in (json.dumps([{"id": "a", "instruction": text}]), f"- id: a\n  instruction: |-\n    {text}"):
        assert parse_plan(reply)[0].instruction == text
