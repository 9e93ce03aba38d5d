import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workmem_dist import InvalidPlan, InvalidValue, Step, parse_plan, plan_schema

DATA = [{"id": 1, "task": "Look", "dep": [-1]}, {"id": "2", "task": "Write", "dep": [1]}]
JSON = json.dumps(DATA, indent=1)
YAML = "- id: 1\n  task: Look\n- id: 2\n  task: Write\n  dep: 1\n"
STEPS = [Step("1", "Look"), Step("2", "Write", after=["1"])]


def faults(plan, **options):
    with pytest.raises(InvalidPlan) as caught:
        parse_plan(plan, **options)
    return caught.value.faults


def shared(name):
    folder = os.environ.get("WORKMEM_TEST_DATA") or pytest.skip("WORKMEM_TEST_DATA is not set")
    return Path(folder, name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "reply",
    [
        JSON,
        YAML,
        YAML.replace("\n", "\r"),
        f"Plan:\n{YAML}\nHope this helps!",
        f"Steps:\n```JSON\n{JSON}\n```\nSee [1] and {{this}}.",
        f'Sure [1]. With {{"a": 1}} as before: {JSON} Tell me if {{more: is}} needed.',
        f"Here: ```json\n{JSON}```",
        f"```json\n{JSON}```",
        f"```python\nid: int\n```\n~~~\n{YAML}~~~\n```json\n[1]\n```",
        f"Here is the plan.\n\ntasks:\n{YAML}",
        f"---\nreasoning: two parts\nsteps:\n{YAML}",
        f'<think>[{{"id": 9}}]</think>{JSON}',
        f'{{"plan": {{"total": 2, "Steps": {JSON}}}}}',
    ],
)
def test_the_plan_is_found_in_the_reply(reply):
    assert parse_plan(reply) == STEPS
    assert parse_plan(("\ufeff" + reply.replace("\n", "\r\n")).encode()) == STEPS


def test_data_is_read_like_text():
    assert parse_plan(DATA) == parse_plan({"tasks": DATA}) == STEPS


@pytest.mark.parametrize("wrapper", ["{}", "```yaml\n{}```"])
def test_a_code_block_inside_an_instruction_stays_there(wrapper):
    plan = '- id: a\n  task: |\n    ```json\n    [{"id": "b"}]\n    ```\n- id: c\n'
    assert parse_plan(wrapper.format(plan)) == [Step("a", '```json\n[{"id": "b"}]\n```\n'), Step("c")]


@pytest.mark.parametrize("key", ["after", "depends_on", "dependencies", "dep", "parents", "dependsOn", "AFTER"])
def test_spellings_of_dependencies(key):
    values = [-1, None, [], [None], ["-1"], 0, ["0", 0, 1]]
    steps = parse_plan([{"id": number, key: value} for number, value in enumerate(values)])
    assert [step.after for step in steps] == [()] * 5 + [("0",), ("0", "1")]


def test_minus_one_is_a_dependency_if_it_is_an_id():
    assert parse_plan([{"id": -1}, {"id": 0, "dep": -1}])[1].after == ("-1",)


def test_what_the_model_wrote_reaches_the_step():
    steps = parse_plan(
        [
            {"id": "a", "description": "D", "title": "T", "agent": "r", "args": {"x": 1}, "tool": "saw", "notes": ""},
            {"id": "b", "input": 7, "when": "it rains"},
            {"id": "c", "after": "a", "parents": "b", "subtasks": [{"id": 1, "dep": "a"}, {"id": 2, "dep": "c.1"}]},
        ]
    )
    assert steps == [
        Step("a", "T\n\nD", role="r", input={"x": 1, "tool": "saw"}),
        Step("b", input={"input": 7, "when": "it rains"}),
        Step("c", after=["a", "b"], input={"subtasks": [{"id": 1, "dep": "a"}, {"id": 2, "dep": "c.1"}]}),
    ]


def test_a_model_sets_no_policy():
    policy = {"promote": True, "retries": 99, "priority": 1, "timeout": None, "allow_failure": True, "when": "always"}
    assert parse_plan([step | policy for step in DATA]) == STEPS


@pytest.mark.parametrize("value", [1, "1", [1], [1, 9], "1, 2", [{"step": 1}], {"1": "its result"}])
def test_an_unknown_field_that_names_steps_is_refused(value):
    [fault] = faults([{"id": 1, "number": 1}, {"id": 2, "needs": value}])
    assert fault.startswith("step '2': unknown field 'needs' names the steps '1'")


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ('Plan:\n```json\n[{"id": 1}\n {"id": 2}]\n```', "line 4, column 2: not valid JSON"),
        ('Plan: [{"id": 1,}]', "not valid JSON"),
        ('{"id": 1}, {"id": 2}]', "line 1, column 10: not valid JSON"),
        ('[{"id": 1}], {"id": 2}]', "line 1, column 12: not valid JSON"),
        ('Plan: {"steps": [{"id": 1}, {"id": 2', "line 1, column 37: not valid JSON"),
        ("[{'id': 1}]", "line 1, column 3: not valid JSON"),
        ('[{"id": 1, "dep": [], "dep": [2]}]', "duplicate key 'dep'"),
        (f"```yaml\n{YAML}", "cut off"),
        (f"```json\n{JSON}\n```\nor\n```yaml\n{YAML}```", "more than one plan"),
        (f"{JSON}\nor better\n{JSON}", "more than one plan"),
        (f"<think>{JSON}", "inside <think>"),
        ("I cannot help with that.", "holds no plan"),
        ("", "holds no plan"),
        (None, "empty"),
        ("[]", "no steps"),
        (b"\xff", "utf-8"),
        ({"id": 1}, "must be a list of steps"),
        ({"steps": DATA, "tasks": DATA}, "one such list"),
        ({"steps": DATA, "edges": [[1, 2]]}, "unknown field 'edges'"),
        (["Look"], "item 1: a step must be a mapping"),
        ([{"id": 1, "input": float("nan")}], "no JSON form"),
        ([{"id": 1, "role": "a", "agent": "b"}], "keep one"),
        ([{"id": 1, "args": {"x": "a"}, "x": "b"}], "keep one"),
        ([{"id": 1}, {"id": 2, "dep": 1, "when": "failed"}], "only after a failure"),
        ([{"id": 1}, {"id": 2, "subtasks": [{"id": 5, "dep": ["1.3"]}]}], "add '1' to the step's 'after'"),
        pytest.param("[" * 100_000, "nested deeper", id="deep"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(plan, message):
    [fault] = faults(plan)
    assert message in fault


def test_every_fault_is_listed_with_what_would_be_valid():
    plan = [
        {"id": "a", "role": "poet", "after": "b"},
        {"id": "b", "role": "writer", "after": ["a", "z"], "needs": "a"},
        {"role": "writer"},
    ]
    found = faults(plan, roles=["writer"])
    parts = ["'needs'", "item 3: a step has no 'id'", "the roles are 'writer'", "the step ids are 'a', 'b'", "cycle"]
    assert len(found) == len(parts)
    assert all(part in fault for part, fault in zip(parts, found, strict=True))


def test_known_steps_may_be_depended_on_but_not_repeated():
    assert parse_plan([{"id": "b", "after": "old"}], known=["old"]) == [Step("b", after=["old"])]
    assert parse_plan("[]", known=["old"]) == []
    assert "'old'" in faults([{"id": "b", "after": "odl"}], known=["old"])[0]
    assert "'needs'" in faults([{"id": "b", "needs": "old"}], known=["old"])[0]
    [fault] = faults([{"id": "old"}], known=["old"])
    assert "already" in fault


def test_the_schema_is_strict_and_its_plans_are_read():
    schema = plan_schema({"writer", "checker"})
    step = schema["properties"]["steps"]["items"]
    for part in (schema, step):
        assert (part["required"], part["additionalProperties"]) == (list(part["properties"]), False)
    assert step["properties"]["role"]["enum"] == ["checker", "writer"]
    written = dict(zip(step["required"], ["a", "Write", "writer", []], strict=True))
    assert parse_plan({"steps": [written]}) == [Step("a", "Write", role="writer")]
    with pytest.raises(InvalidValue, match="roles is empty"):
        plan_schema([])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, len(JSON) - 1), st.sampled_from(["{}", "Plan: {}", "```json\n{}", '{{"steps": {}']))
def test_json_that_was_cut_off_is_never_a_shorter_plan(length, wrapper):
    assert faults(wrapper.format(JSON[:length]))


def test_yaml_is_imported_only_when_needed():
    code = "import sys, workmem_dist; workmem_dist.parse_plan('[{\"id\": 1}]'); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_published_hugginggpt_plans():
    plans = [json.loads(line)["plan_text"] for line in shared("plans_hugginggpt/plans.jsonl").splitlines()]
    assert "not valid JSON" in faults(plans.pop(1))[0]
    for text in plans:
        assert parse_plan(text) == [
            Step(str(step["id"]), step["task"], after=[str(n) for n in step["dep"] if n >= 0], input=step["args"])
            for step in json.loads(text)
        ]


def test_a_published_task_master_plan():
    text = shared("plans_taskmaster/testcraft.tasks.json")
    for step, task in zip(parse_plan(text), json.loads(text)["master"]["tasks"], strict=True):
        assert (step.id, step.after) == (str(task["id"]), tuple(map(str, task["dependencies"])))
        assert step.instruction == f"{task['title']}\n\n{task['description']}"
        assert step.input.get("subtasks", []) == task["subtasks"]
