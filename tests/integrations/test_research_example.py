"""The research crew from its command line, with a scripted model."""

import json
import os
import re
import subprocess
import sys

from support import ROOT

FILES = {
    "journals.txt": "\ufeffThe Tide Journal is published by the Harbour Society.\r\n\r\nWinds are not.",
    "more/societies.MD": "Ada Quay founded the Harbour Society.",
}


def run(model, folder):
    command = [sys.executable, "-m", "examples.crew.research", folder, "Who founded its publisher?", "--model", "any"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | model.environment(), capture_output=True, text=True)


def respond(prompt):
    """A model that plans badly once, and reads badly until the critic says so."""
    step = re.search(r"# Your step: (\w+)", prompt.text)[1]
    if step == "plan":
        after = ["1" if "unknown step 'one'" in prompt.text else "one"]
        steps = [("1", "Who publishes the Tide Journal?", []), ("2", "Who founded #1?", after)]
        return json.dumps([{"id": i, "instruction": q, "role": "researcher", "after": a} for i, q, a in steps])
    if step == "review":
        return json.dumps({"wrong": "2", "why": "Name a person"})
    wanted = {"1": r"published by the (.*?)\.", "2": r"(?s)Name a person.*: (\w+ \w+) founded", "write": r"(Ada \w+)"}
    return json.dumps({"answer": found[1] if (found := re.search(wanted[step], prompt.text)) else "nobody"})


def test_the_crew_mends_its_plan_and_a_finding_and_answers(model, tmp_path):
    (tmp_path / "more").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    model.respond = respond
    done = run(model, tmp_path)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"question": "Who publishes the Tide Journal?", "answer": "Harbour Society"},
        {"question": "Who founded Harbour Society?", "answer": "Ada Quay"},
        {"answer": "Ada Quay"},
    ]


def test_a_folder_without_text_is_refused(model, tmp_path):
    assert "no .txt or .md file" in run(model, tmp_path).stderr
