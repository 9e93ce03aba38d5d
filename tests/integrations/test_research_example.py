"""The research crew from its command line, with a scripted model."""

import asyncio
import json
import os
import re
import subprocess
import sys
from functools import partial

import httpx
import pytest
from openai import RateLimitError
from support import ROOT

from examples.crew.library import Library, Passage
from examples.crew.research import PLAN, Desk, crew_at
from workmem_dist import TaskFailed

FILES = {
    "journals.txt": "\ufeffThe Tide Journal is published by the Harbour Society.\r\n\r\nWinds are not.",
    "more/societies.MD": "Ada Quay founded the Harbour Society.",
}


def run(model, folder):
    command = [sys.executable, "-m", "examples.crew.research", folder, "Who founded its publisher?", "--model", "any"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | model.environment(), capture_output=True, text=True)


def respond(doubted, prompt):
    """A model that plans badly once, and reads badly in one step until the critic says so."""
    step = re.search(r"# Your step: (?:lead/)?(\w+)", prompt.text)[1]
    if step == "lead":
        after = ["1" if "unknown step 'one'" in prompt.text else "one"]
        steps = [("1", "Who publishes the Tide Journal?", []), ("2", "Who founded #1?", after)]
        return json.dumps([{"id": i, "instruction": q, "role": "researcher", "after": a} for i, q, a in steps])
    if step == "review":
        return json.dumps({"wrong": doubted, "why": "Give a name"})
    if step == doubted and "Give a name" not in prompt.text:
        return json.dumps({"answer": "nobody"})
    wanted = {"1": r"published by the (.*?)\.", "2": r": (\w+ \w+) founded", "write": r"(Ada \w+)"}
    return json.dumps({"answer": found[1] if (found := re.search(wanted[step], prompt.text)) else "nobody"})


@pytest.mark.parametrize("doubted", ["1", "2"])
def test_the_crew_mends_its_plan_and_a_finding_and_answers(model, tmp_path, doubted):
    (tmp_path / "more").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    model.respond = partial(respond, doubted)
    done = run(model, tmp_path)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"question": "Who publishes the Tide Journal?", "answer": "Harbour Society"},
        {"question": "Who founded Harbour Society?", "answer": "Ada Quay"},
        {"answer": "Ada Quay"},
    ]


def test_a_folder_without_text_is_refused(model, tmp_path):
    assert "no .txt or .md file" in run(model, tmp_path).stderr


class BusyChat:
    """Turns away its first calls, and plans three questions of which two are the same."""

    def __init__(self, refusals, code=None):
        self.refusals, self.code, self.inside, self.most_inside, self.prompts = refusals, code, 0, 0, []

    async def reply(self, prompt, schema, most_tokens):
        if self.refusals:
            self.refusals -= 1
            response = httpx.Response(429, headers={"retry-after": "0"}, request=httpx.Request("POST", "/"))
            raise RateLimitError("no room", response=response, body={"code": self.code})
        self.prompts.append(prompt)
        self.inside += 1
        self.most_inside = max(self.most_inside, self.inside)
        await asyncio.sleep(0.05)  # Time for another call to overlap, if it may.
        self.inside -= 1
        asked = enumerate(["Where do owls nest?", "Where do owls nest?", "When do bats hunt?"])
        steps = [{"id": id, "instruction": question, "role": "researcher"} for id, question in asked]
        return json.dumps({"steps": steps} if "steps" in schema["properties"] else {"wrong": "none", "answer": "x"}), 1


class CountingLibrary(Library):
    def __init__(self):
        super().__init__([Passage("owls", "Owls nest in barns."), Passage("bats", "Bats hunt at dusk.")])
        self.searches = []

    def search(self, query, limit):
        self.searches.append(query)
        return super().search(query, limit)


def survey(chat, library):
    return crew_at(Desk(chat, library, 1000, calls_at_once=1)).run("Survey", PLAN, facts={"question": "Who is awake?"})


def test_researchers_share_searches_and_passages_and_keep_to_the_provider_s_limit():
    chat, library = BusyChat(refusals=5), CountingLibrary()  # More than a step's retries.
    assert len(survey(chat, library).results["lead"]) == 3
    assert sorted(library.searches) == ["When do bats hunt?", "Where do owls nest?"]
    assert chat.most_inside == 1
    assert len(chat.prompts) == 6  # The lead paid for one plan, though it ran again.
    assert "Owls nest in barns." in next(prompt for prompt in chat.prompts if "Your step: lead/review" in prompt)


def test_a_spent_quota_is_not_waited_out():
    with pytest.raises(TaskFailed, match="no room"):
        survey(BusyChat(refusals=1, code="insufficient_quota"), CountingLibrary())
