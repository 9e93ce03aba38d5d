"""Real SDKs and frameworks on each provider's format: long runs, with fresh starts, deaths and questions."""

import json
import os
import random
import re
import signal
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from members import ADAPTERS, python_for
from scripted_model import TOKENS_A_CALL, Call

from workmem_dist import Step, sync
from workmem_dist.integrations.bridge import REPLY_TOKENS

PAIRS = {
    "thread": ["chat", "responses", "anthropic", "gemini", "deepseek", "gemini-openai", "mistral"],
    "langchain": ["responses", "anthropic", "gemini", "deepseek"],
    "openai_agents": ["responses", "deepseek", "gemini-openai", "mistral"],
    "pydantic_ai": ["responses", "anthropic", "gemini", "deepseek"],
    "llama_index": ["responses", "gemini"],
    "crewai": ["responses", "anthropic", "deepseek"],
}
# The adapters' own tests use OpenAI's chat format. CI lacks langchain-mistralai, crewai[google-genai] and
# llama-index-llms-anthropic, which needs anthropic<1.
if os.environ.get("WORKMEM_TEST_ALL_PROVIDERS"):
    more = {"langchain": ["mistral"], "llama_index": ["anthropic"], "crewai": ["gemini"]}
    for adapter in ADAPTERS:
        PAIRS[adapter] += ["chat", *more.get(adapter, ())]
KILLED = {
    "thread": ["deepseek", "responses", "anthropic", "gemini"],
    "langchain": ["anthropic"],
    "openai_agents": ["responses"],
    "pydantic_ai": ["anthropic"],
    "llama_index": ["gemini"],
    "crewai": ["chat"],
}


def each_of(pairs):
    def case(framework, provider):
        return pytest.param(framework, provider, marks=pytest.mark.xdist_group(f"host-{framework == 'crewai'}"))

    cases = [case(framework, provider) for framework in pairs for provider in pairs[framework]]
    return pytest.mark.parametrize(("framework", "provider"), cases)


@pytest.fixture(scope="module")
def host_for(model, tmp_path_factory):
    """One host for each environment."""
    hosts, folder = {}, tmp_path_factory.mktemp("host")

    def host_for(framework):
        if (python := python_for(framework)) not in hosts or hosts[python].poll() is not None:
            hosts[python] = subprocess.Popen(
                [python, Path(__file__).with_name("forking_host.py")],
                cwd=folder,
                env=os.environ | model.environment() | {"HOME": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        return hosts[python]

    yield host_for
    for host in hosts.values():
        with host, suppress(ProcessLookupError):
            os.killpg(host.pid, signal.SIGKILL)


class Run:
    """One task, and a model that reads its next turn from the prompt, so that a lost result shows as a repeat."""

    def __init__(self, host, agent, model, memory, place):
        self.host, self.agent, self.model, self.memory, self.place = host, agent, model, memory, place
        self.task = self.child = self.death = None
        self.asked, self.at_death, self.is_busy = [], {}, False

    def script(self, turns, questions=()):
        def respond(prompt):
            n = max(map(int, re.findall(r"line 0 of file (\d+)", prompt.text)), default=-1) + 1
            self.asked.append(n)
            if self.death == ("model", n):
                self.at_death[n] = self.task.snapshot().spent, len(json.dumps(prompt.body))
                os.kill(self.child, signal.SIGKILL)
            calls = [Call("read_file", {"n": n}), Call("approve" if n in questions else "tick", {"n": n})]
            return calls if n < turns else "Done"

        self.asked = []
        self.model.says()
        self.model.respond = respond

    def start(self, turns, questions=()):
        self.script(turns, questions)
        self.task = self.memory.create_task("Review", [Step("read", "Read every file", retries=0)])

    def send(self, **job):
        print(json.dumps({"agent": self.agent, **job}), file=self.host.stdin, flush=True)
        self.is_busy = True

    def wait(self):
        assert self.host.stdout.readline(), "the host has died"
        self.is_busy = False

    def alone(self, turns):
        self.script(turns)
        self.send()
        self.wait()

    def work(self, death=None):
        """Runs a worker until it dies at that place, or the task ends."""
        self.death = death
        self.send(**self.place, task=self.task.id, lease=1 if death else 30, dies_in=death)
        self.child = death and int(self.host.stdout.readline())
        self.wait()

    def answer(self, *answers):
        waits = (event for event in self.task.events() if event.type == "step.waiting")
        for answer, _ in zip(answers, waits, strict=False):
            self.task.answer("read", answer)

    def tool_calls(self):
        return [json.loads(line) for line in Path(self.place["log"]).read_text().splitlines()]


@pytest.fixture
def run(framework, provider, host_for, model, url, namespace, tmp_path):
    agent = [framework, provider, model.url_of("openai" if provider in ("chat", "responses") else provider)]
    place = {"url": url, "namespace": namespace, "log": str(tmp_path / "calls")}
    with sync.connect(url, namespace=namespace) as memory:
        yield (run := Run(host_for(framework), agent, model, memory, place))
    if run.is_busy:  # Its next lines would confuse the next test.
        os.killpg(run.host.pid, signal.SIGKILL)
        run.host.wait()


@each_of(PAIRS)
def test_what_works_alone_works_as_a_step_and_keeps_its_reasoning(run, model, framework, provider):
    run.start(turns=9)
    run.work()
    snapshot, refused, lost = run.task.snapshot(), set(model.refused), model.lost
    if not refused:
        assert (snapshot.steps["read"].error, run.asked) == (None, [*range(10)])
        assert (run.task.wait().results, snapshot.spent) == ({"read": "Done"}, model.billed)
        assert snapshot.facts == {"read": [*range(9)], "ticks": 9}
        held = [len(prompt.results) for prompt in model.prompts]
        assert 0 in held[1:] and any(held[held.index(0, 1) :]), "the agent's own messages follow a fresh start"
        assert lost or model.kept or provider in ("chat", "mistral")
    if refused or lost:
        assert framework != "thread"
        run.alone(turns=2)
        assert refused <= set(model.refused) and (model.lost or not lost), "the framework does better alone"


@each_of(KILLED)
def test_five_kills_and_two_questions_in_sixty_turns_repeat_only_what_was_in_flight(run, model, framework, provider):
    chance = random.Random(framework + provider)
    *fatal, first, second = chance.sample(range(1, 60), 7)
    places = ["model", "read_file", "tick", *chance.choices(["model", "read_file", "tick"], k=2)]
    deaths, questions = sorted(zip(places, fatal, strict=True), key=lambda death: death[1]), sorted([first, second])
    run.alone(turns=1)  # The forks inherit what this loads.
    run.start(60, questions)
    threading.Thread(target=run.answer, args=["yes", "yes again"], daemon=True).start()
    for death in [*deaths, None]:
        run.work(death)

    outcome, calls = run.task.wait(), run.tool_calls()
    assert (outcome.results, model.refused, model.lost) == ({"read": "Done"}, [], 0)
    assert outcome.facts == {"read": [*range(60)], "ticks": 58, "answers": ["yes", "yes again"]}
    assert run.asked == sorted([*range(61), *(n for place, n in deaths if place == "model")])
    in_flight = [n for place, n in deaths if place != "model"]
    runs = Counter((tool, n) for tool, n, _ in calls)
    assert len(runs) == 120 and all(count <= 1 + (n in in_flight) for (_, n), count in runs.items())
    assert all(runs[death] == 2 for death in deaths if death[0] != "model")

    # A call that dies keeps its reservation. Every other one is charged once, with the provider's total.
    spent_by = {n: spent for tool, n, spent in calls if tool == "read_file"} | {60: run.task.snapshot().spent}
    reserved = {n: spent - spent_by[n - 1] for n, (spent, _) in run.at_death.items()}
    for n, (_, size) in run.at_death.items():
        assert 0 < reserved[n] < size / 2 + REPLY_TOKENS, "a reservation is for one request and its reply"
    for n, spent in spent_by.items():
        assert spent == (n + 1) * TOKENS_A_CALL + sum(tokens for turn, tokens in reserved.items() if turn <= n)
