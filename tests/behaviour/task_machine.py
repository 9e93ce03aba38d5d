"""Makes public calls on a task and on its model, and compares the two. test_reference_model.py adds the waits."""

import uuid
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from stream_contract import assert_replay_gives
from task_model import ENDED, Memo, Model

from workmem_dist import Conflict, InvalidPlan, LeaseLost, PermanentError, Retry, Step, TaskFailed, sync


@dataclass
class Attempt:
    claim: sync.Claim
    changes: list = field(default_factory=list)  # (key, function of the old value)
    guards: dict = field(default_factory=dict)  # the version at which it first got each fact that it changes
    added: list = field(default_factory=list)
    emitted: list = field(default_factory=list)
    has_locked: bool = False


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
        self.open, self.names = {}, (f"s{n:02}" for n in range(1000))
        self.output = {}  # of attempts that ended of their own accord

    def teardown(self):
        self.stack.close()

    def new_step(self, options):
        """Each step has a role of its own, so that the test chooses which one to claim."""
        name, nodes = next(self.names), self.model.nodes
        after = sorted({one_of(nodes, pick).spec.id for pick in options["after"] if nodes})
        return Step(name, role=name, **options | {"after": after, "when": options["when"] if after else "succeeded"})

    def end_attempt(self, node):
        self.model.leave_turns(node)
        node.status, attempt = "ready", self.open.pop(node)
        if attempt.emitted:
            self.output[node.spec.id, node.attempts] = attempt.emitted
        return attempt

    def first_runs(self):
        return [node for node in self.open if not node.reopened]

    @initialize(plan=st.lists(options, min_size=3, max_size=6), keep_open=st.booleans())
    def create(self, plan, keep_open):
        self.model = Model(keep_open)
        steps = [self.model.add(self.new_step(each)).spec for each in plan]
        self.task = self.memory.create_task("Goal", steps, keep_open=keep_open, spend_limit=self.model.limit)

    @precondition(lambda self: self.model.claimable())
    @rule(count=st.integers(1, 3), reads=st.booleans(), memos=st.lists(st.sampled_from([None, "p", "q"]), max_size=2))
    def claim(self, count, reads, memos):
        for node in self.model.claimable()[-count:]:
            attempt = self.start(node, memos)
            if reads and not node.reopened:
                assert attempt.claim.get("x") == self.model.facts.get("x")
                attempt.guards["x"] = self.model.versions["x"]
                self.stage_on(node, "set", node.attempts)

    def start(self, node, memos=(), wait=0):
        claim = self.memory.claim(node.spec.role, wait=wait)
        node.status, node.attempts, node.saw = "running", node.attempts + 1, [p.version for p in node.parents]
        self.open[node] = attempt = Attempt(claim)
        assert (claim.step.id, claim.attempt) == (node.spec.id, node.attempts)
        results = {p.spec.id: p.detail for p in node.parents if p.status == "succeeded"}
        assert claim.inputs() == results
        assert claim.errors().keys() == {p.spec.id for p in node.parents} - results.keys()
        if not node.reopened:
            self.use_memos(node, memos)
        for call, value in node.waited:
            assert call(claim) == value
        for name, values in node.received.items() if node.stood and not node.waited else ():
            assert [claim.receive(name, timeout=0) for _ in values] == values  # They stay its own in a redo.
        return attempt

    def use_memos(self, node, more):
        """Those on record come back with what they staged, and only the new ones run. A named one is shared."""
        attempt, shared, ran = self.open[node], self.model.shared, []

        def run(value):
            ran.append(value)
            attempt.claim.increment("memos", 1)
            return value

        for name in more:
            key, own = name or f"m{len(node.memos)}", f"{node.spec.id} {node.attempts} {len(node.memos)}"
            if key not in node.memos:
                _, value = shared.setdefault(name, (node, own)) if name else (node, own)
                node.memos[key] = Memo(value, bool(name), ran=value == own, is_new=True)
        for key, memo in node.memos.items():
            assert attempt.claim.memo(key, lambda m=memo: run(m.value), shared=memo.shared) == memo.value
            attempt.changes += [("memos", lambda old: (old or 0) + 1)] * memo.ran
        assert ran == [memo.value for memo in node.memos.values() if memo.ran and memo.is_new]
        node.memos = {key: memo._replace(is_new=False) for key, memo in node.memos.items()}
        node.used_memory |= bool(node.memos)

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
    @rule(pick=picks, how=st.sampled_from(["permanent", "retry", "free retry", "release"]))
    def give_up(self, pick, how):
        node = one_of(self.open, pick)
        claim = self.end_attempt(node).claim
        if how == "release":
            claim.release()
            return
        claim.fail(PermanentError("broke") if how == "permanent" else Retry(after=0, free=how == "free retry"))
        if node.memos and not node.has_spawned and not node.reopened:
            node.memos.popitem()
        node.failures += how != "free retry"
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

    @precondition(lambda self: self.open)
    @rule(pick=picks, data=picks)
    def emit(self, pick, data):
        attempt = self.open[one_of(self.open, pick)]
        attempt.claim.emit(data)
        attempt.emitted.append(data)

    @rule(op=writes, value=picks)
    def write_at_once(self, op, value):
        self.model.write([write(self.task, op, value)])

    @rule(options=options, before=st.none() | picks)
    def add_step(self, options, before):
        model, step = self.model, self.new_step(options)
        unstarted = [node for node in model.having("blocked", "ready") if not (node.attempts or node.reopened)]
        unstarted = [node for node in unstarted if not node.is_child]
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
        if node.has_spawned or (node.status == "failed" and not model.can_reopen(node)):
            return
        with refused_if(model.cancelled or node.status in ("succeeded", "skipped"), Conflict):
            self.task.skip(node.spec.id)
            if node.status == "failed":
                model.reopen(node)
            model.shared = {key: memo for key, memo in model.shared.items() if memo[0] is not node}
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
            for node in model.having("blocked", "ready", "running", "waiting"):
                node.end("cancelled")

    @invariant()
    def the_task_is_as_the_model_says(self):
        model = self.model
        model.settle()
        for node in [node for node in self.open if node.status != "running"]:
            claim = self.open.pop(node).claim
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
        output = {key: [] for key in self.output}
        for item in self.task.output(follow=False) if output else ():
            output.get((item.step_id, item.attempt), []).append(item.data)
        assert output == self.output
        if model.status in ("succeeded", "failed"):
            try:
                outcome = self.task.wait(0)
            except TaskFailed as failure:
                outcome = failure.outcome
            assert outcome.results == {node.spec.id: node.detail for node in model.having("succeeded")}
            unneeded = {node.spec.id for node in model.nodes if node.skipped_for("when")}
            assert outcome.errors.keys() == steps.keys() - outcome.results.keys() - unneeded
