"""Random sequences of public calls leave a task exactly as they leave a model of it in plain Python."""

import os
import uuid
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from stream_contract import assert_replay_gives
from task_model import ENDED, Model

from workmem_dist import Conflict, InvalidPlan, LeaseLost, PermanentError, Retry, Step, TaskFailed, sync

EXAMPLES = int(os.environ.get("WORKMEM_TEST_SEEDS", 12))


@dataclass
class Attempt:
    claim: sync.Claim
    changes: list = field(default_factory=list)  # (key, function of the old value)
    guards: dict = field(default_factory=dict)  # the version at which it first got each fact that it changes
    added: list = field(default_factory=list)


picks = st.integers(0, 11)
options = st.fixed_dictionaries(
    {
        "after": st.lists(picks, max_size=2),
        "when": st.sampled_from(["succeeded", "succeeded", "failed", "always"]),
        "allow_failure": st.booleans(),
        "retries": st.integers(0, 1),
    }
)
writes = st.sampled_from(["set", "increment", "append", "update"])


def one_of(items, pick):
    return list(items)[pick % len(items)]


def write(view, op, value):
    """Makes the write, and returns the same change for the model."""
    key, change = {
        "set": ("x", lambda old: value),
        "increment": ("count", lambda old: (old or 0) + value),
        "append": ("list", lambda old: [*(old or []), value]),
        "update": ("digits", lambda old: f"{old}{value}"),
    }[op]
    getattr(view, op)(key, change if op == "update" else value)
    return key, change


def refused_if(condition, error):
    return pytest.raises(error) if condition else nullcontext()


class TaskMachine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.stack = ExitStack()
        self.memory = self.stack.enter_context(sync.connect(url, namespace=f"test-{uuid.uuid4().hex[:12]}"))
        self.open, self.ousted, self.names = {}, [], (f"s{n:02}" for n in range(1000))

    def teardown(self):
        self.stack.close()

    def new_step(self, options):
        """Each step has a role of its own, so that the test chooses which one to claim."""
        name, nodes = next(self.names), self.model.nodes
        after = sorted({one_of(nodes, pick).spec.id for pick in options["after"] if nodes})
        return Step(name, role=name, **options | {"after": after, "when": options["when"] if after else "succeeded"})

    def end_attempt(self, node):
        self.model.leave_turns(node)
        node.status = "ready"
        return self.open.pop(node)

    def first_runs(self):
        return [node for node in self.open if not node.reopened]

    @initialize(plan=st.lists(options, min_size=3, max_size=6), keep_open=st.booleans())
    def create(self, plan, keep_open):
        self.model = Model(keep_open)
        steps = [self.model.add(self.new_step(each)).spec for each in plan]
        self.task = self.memory.create_task("Goal", steps, keep_open=keep_open, spend_limit=self.model.limit)

    @precondition(lambda self: self.model.claimable())
    @rule(count=st.integers(1, 3), reads=st.booleans(), memos=st.sampled_from([0, 0, 1, 2]))
    def claim(self, count, reads, memos):
        for node in self.model.claimable()[-count:]:
            claim = self.memory.claim(node.spec.role)
            node.status, node.attempts, node.saw = "running", node.attempts + 1, [p.version for p in node.parents]
            self.open[node] = attempt = Attempt(claim)
            assert (claim.step.id, claim.attempt) == (node.spec.id, node.attempts)
            results = {p.spec.id: p.detail for p in node.parents if p.status == "succeeded"}
            assert claim.inputs() == results
            assert claim.errors().keys() == {p.spec.id for p in node.parents} - results.keys()
            if node.answer:
                assert claim.ask(node.answer[0]) == node.answer[1]
            if not node.reopened:
                self.use_memos(node, memos)
            if reads and not node.reopened:
                assert claim.get("x") == self.model.facts.get("x")
                attempt.guards["x"] = self.model.versions["x"]
                self.stage_on(node, "set", node.attempts)

    def use_memos(self, node, more):
        """Those on record come back with what they staged, and only the new ones run."""
        attempt, ran = self.open[node], []
        for n in range(node.memos + more):
            attempt.claim.memo(f"m{n}", lambda n=n: ran.append(n) or attempt.claim.increment("memos", n + 1))
            attempt.changes.append(("memos", lambda old, n=n: (old or 0) + n + 1))
        assert ran == [*range(node.memos, node.memos + more)]
        node.memos, node.used_memory = node.memos + more, node.used_memory or bool(attempt.changes)

    def stage_on(self, node, op, value):
        attempt, node.used_memory = self.open[node], True
        attempt.changes.append(write(attempt.claim, op, value))
        key = attempt.changes[-1][0]
        if op != "set":  # After a set, `get` reads nothing that is stored.
            attempt.guards.setdefault(key, self.model.versions[key])
        assert attempt.claim.get(key) == self.model.facts_after(attempt.changes)[key]

    @precondition(first_runs)
    @rule(pick=picks, op=writes, value=picks)
    def stage(self, pick, op, value):
        self.stage_on(one_of(self.first_runs(), pick), op, value)

    @precondition(first_runs)
    @rule(pick=picks, options=options)
    def stage_a_step(self, pick, options):
        node, step = one_of(self.first_runs(), pick), self.new_step(options)
        self.open[node].claim.add_steps([step])
        self.open[node].added.append(step)
        node.used_memory = True

    @precondition(lambda self: self.open)
    @rule(pick=picks, result=st.integers(0, 1))
    def complete(self, pick, result):
        node, model = one_of(self.open, pick), self.model
        contested = model.race_lost(node, self.open[node].guards)
        attempt = self.end_attempt(node)
        with refused_if(contested, Conflict):
            attempt.claim.complete(result)
        if contested:
            model.turns.setdefault(contested, []).append(node)
            return
        model.write(attempt.changes)
        node.end("succeeded", result)
        for step in attempt.added:
            model.add(step)

    @precondition(lambda self: self.open)
    @rule(pick=picks, how=st.sampled_from(["permanent", "retry", "release", "ask"]))
    def give_up(self, pick, how):
        node = one_of(self.open, pick)
        claim = self.end_attempt(node).claim
        if how == "release":
            claim.release()
        elif how == "ask":
            with pytest.raises(LeaseLost, match="waits for an answer"):
                claim.ask(f"Question {node.attempts}?")
            node.status = "waiting"
        else:
            claim.fail(PermanentError("broke") if how == "permanent" else Retry(after=0))
            node.failures, node.memos = node.failures + 1, max(node.memos - 1, 0)
            if how == "permanent" or node.failures > node.spec.retries:
                node.end("failed", how)

    @precondition(lambda self: self.open)
    @rule(pick=picks, tokens=picks, actual=picks)
    def spend(self, pick, tokens, actual):
        node, fits = one_of(self.open, pick), self.model.spent + tokens <= self.model.limit
        with refused_if(not fits, LeaseLost), self.open[node].claim.spend(tokens) as spent:
            spent.actual = actual
            self.model.spent += actual
        if not fits:
            self.end_attempt(node)
            self.model.paused = True

    @precondition(lambda self: self.model.having("waiting"))
    @rule(pick=picks, value=picks)
    def answer(self, pick, value):
        node = one_of(self.model.having("waiting"), pick)
        self.task.answer(node.spec.id, value)
        node.status, node.answer = "ready", (f"Question {node.attempts}?", value)

    @rule(op=writes, value=picks)
    def write_at_once(self, op, value):
        self.model.write([write(self.task, op, value)])

    @rule(options=options, before=st.none() | picks)
    def add_step(self, options, before):
        model, step = self.model, self.new_step(options)
        unstarted = [node for node in model.having("blocked", "ready") if not node.attempts and not node.reopened]
        target = one_of(unstarted, before) if unstarted and before is not None else None
        cycle = target and any(node.spec.id in step.after for node in model.with_dependants(target))
        with refused_if(cycle or model.status in ENDED, InvalidPlan if cycle else Conflict):
            self.task.add_steps([step], before=[target.spec.id] if target else [])
            node = model.add(step)
            if target:
                target.status, target.parents = "blocked", [*target.parents, node]
                for each in model.with_dependants(target):
                    each.reopened |= node.reopened

    @rule(pick=picks)
    def skip(self, pick):
        node, model = one_of(self.model.nodes, pick), self.model
        if node.status == "failed" and not model.can_reopen(node):
            return
        with refused_if(model.cancelled or node.status in ("succeeded", "skipped"), Conflict):
            self.task.skip(node.spec.id)
            if node.status == "failed":
                model.reopen(node)
            if node in self.open:
                self.ousted.append(self.end_attempt(node).claim)
            model.leave_turns(node)
            node.end("skipped", "operator")

    @precondition(lambda self: any(map(self.model.can_reopen, self.model.having("succeeded", "failed"))))
    @rule(pick=picks)
    def redo(self, pick):
        node = one_of(list(filter(self.model.can_reopen, self.model.having("succeeded", "failed"))), pick)
        with refused_if(self.model.cancelled, Conflict):
            self.task.redo(node.spec.id)
            self.model.reopen(node)
            node.saw = None

    @rule(word=st.sampled_from(["resume", "resume", "resume", "pause", "finish", "cancel"]))
    def control(self, word):
        model, live = self.model, self.model.status not in ENDED
        if word == "resume":
            self.task.resume(spend_limit=model.spent + 10)
            model.paused, model.limit = False, model.spent + 10 if live else model.limit
        elif word == "pause":
            self.task.pause()
            model.paused = live
        elif word == "finish":
            self.task.finish()
            model.keep_open = False
        elif sum(node.attempts for node in model.nodes) > 3:  # An early cancel would leave little to test.
            assert self.task.cancel() == live
            model.cancelled |= live
            self.ousted += [self.end_attempt(node).claim for node in list(self.open)]
            for node in model.having("blocked", "ready", "waiting"):
                node.end("cancelled")

    @invariant()
    def the_task_is_as_the_model_says(self):
        model = self.model
        model.settle()
        while self.ousted:
            claim = self.ousted.pop()
            claim.increment("count", 1000)
            with pytest.raises(LeaseLost):
                claim.complete("late")
        if others := [node.spec.role for node in model.nodes if node not in model.claimable()]:
            assert self.memory.claim(others) is None
        snapshot = self.task.snapshot()
        assert_replay_gives(snapshot, self.task.events(follow=False))
        steps = {id: (step.status, step.attempts) for id, step in snapshot.steps.items()}
        assert steps == {node.spec.id: (node.status, node.attempts) for node in model.nodes}
        assert (snapshot.status, snapshot.facts, snapshot.spent) == (model.status, model.facts, model.spent)
        if model.status in ("succeeded", "failed"):
            try:
                outcome = self.task.wait(0)
            except TaskFailed as failure:
                outcome = failure.outcome
            assert outcome.results == {node.spec.id: node.detail for node in model.having("succeeded")}
            unneeded = {node.spec.id for node in model.nodes if node.skipped_for("when")}
            assert outcome.errors.keys() == steps.keys() - outcome.results.keys() - unneeded


@pytest.mark.timeout(300)
def test_the_public_api_agrees_with_the_model(url):
    seeded = settings(
        max_examples=EXAMPLES * (1 if url.startswith("memory") else 5),
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Shrinking against a server takes minutes.
        suppress_health_check=list(HealthCheck),
    )
    run_machine(lambda: TaskMachine(url), settings=seeded)


def test_a_cycle_through_a_skipped_step_is_refused(url, namespace):
    with sync.connect(url, namespace=namespace) as memory:
        task = memory.create_task("Goal", [Step("a"), Step("b", after=["a"]), Step("c", role="c", after=["b"])])
        task.skip("b")
        memory.claim("c").complete()
        with pytest.raises(InvalidPlan, match="cycle"):
            task.add_steps([Step("d", after=["c"])], before=["a"])
