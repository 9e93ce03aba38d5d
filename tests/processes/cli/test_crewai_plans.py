"""CrewAI's tasks.yaml, which needs no CrewAI."""

import json
import os
from pathlib import Path

import pytest
import yaml
from test_cli import workmem

from workmem_dist import InvalidPlan, parse_plan

DATA = os.environ.get("WORKMEM_TEST_DATA")
TASKS = """\
# A crew's tasks
research:
  description: >
    Research {topic}, as in {"json": 1}.
  expected_output: Ten points
  agent: researcher
outline:
  description: Outline it
  expected_output: An outline
  agent: >
    writer
  context: []
write:
  description: Write it
  expected_output: A report
  agent: writer
  output_file: out/{topic}.md
check:
  description: Check it
  expected_output: A verdict
  context:
    - write
"""


def task(name, more=""):
    return f"{name}:\n  description: Do it\n  expected_output: Done\n  {more}\n"


@pytest.mark.parametrize(
    "saved", [TASKS, "\ufeff" + TASKS.replace("\n", "\r\n"), f"---\n{TASKS}".encode(), yaml.safe_load(TASKS)]
)
def test_tasks_become_steps_and_one_without_a_context_sees_all_before_it(saved):
    steps = parse_plan(saved, inputs={"topic": "{tides}"})
    assert [(step.id, step.role, step.after) for step in steps] == [
        ("research", "researcher", ()),
        ("outline", "writer", ()),
        ("write", "writer", ("research", "outline")),
        ("check", "default", ("write",)),
    ]
    assert steps[0].instruction == 'Research {tides}, as in {"json": 1}.\n\nExpected output: Ten points'
    assert steps[2].input == {"output_file": "out/{tides}.md"}


def test_asynchronous_tasks_run_side_by_side():
    beside = "async_execution: true"
    steps = parse_plan(task("a") + task("b", beside) + task("c", beside) + task("d") + task("e", "context:"))
    assert [step.after for step in steps] == [(), ("a",), ("a",), ("a", "b", "c"), ()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (task("a", "context: [b]") + task("b"), "line 4.*'b' is not an earlier task"),
        (task("a", "human_input: true"), "nothing here would enforce 'human_input'"),
        (task("a") + "b:\n  description: Do it\n", "'b' has no 'expected_output'"),
        (task("a") + task("a"), "duplicate"),
        (TASKS, r"no input for \{topic\}"),
        ("".join(task(f"t{n}") for n in range(1001)), "limit of 1,000"),
    ],
    ids=range(6),
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InvalidPlan, match=cause):
        parse_plan(text, inputs={"sector": "energy"})


def test_the_command_runs_it(tmp_path):
    (tmp_path / "tasks.yaml").write_text(TASKS)
    (tmp_path / "app.py").write_text(
        "from workmem_dist import Crew\ncrew = Crew()\nfor role in ('researcher', 'writer', 'default'):\n"
        "    crew.agent(role)(lambda claim: claim.context(500).text)\n"
    )
    done = workmem("run", "app:crew", "tasks.yaml", "--json", "--goal", "Explain", "--input", "topic=a=b")
    assert "# Goal\nExplain\n" in (seen := json.loads(done.stdout)["results"]["research"]) and "Research a=b," in seen
    assert "placeholders 'topic' are not filled in" in workmem("run", "app:crew", "tasks.yaml").stderr


@pytest.mark.skipif(not DATA, reason="needs published task files in WORKMEM_TEST_DATA")
def test_published_files_keep_their_dependencies():
    paths = sorted(Path(DATA, "plans_crewai").glob("*.yaml"))
    assert paths
    for path in paths:
        tasks = yaml.safe_load(path.read_bytes())
        names = list(tasks)
        expected = [(name, tuple(tasks[name].get("context", names[:n]))) for n, name in enumerate(names)]
        assert [(step.id, step.after) for step in parse_plan(path.read_bytes())] == expected
