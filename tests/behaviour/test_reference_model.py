"""Random sequences of public calls leave a task exactly as they leave a model of it in plain Python."""

import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from task_machine import TaskMachine, one_of, options, picks, refused_if
from task_model import ENDED, Wait

from workmem_dist import Conflict, InvalidPlan, LeaseLost, Step, sync
from workmem_dist.transaction import permits

EXAMPLES = int(os.environ.get("WORKMEM_TEST_SEEDS", 12))

names = st.sampled_from(["a", "b"])


class WaitingMachine(TaskMachine):
    """Adds every way to wait. Each later attempt makes a step's waits again, and must get the same values."""

    def park(self, node, wait):
        with pytest.raises(LeaseLost, match=r"waits|sleeps"):
            wait.call(self.end_attempt(node).claim)
        self.model.park(node, wait)

    def unpaused(self):
        return [] if self.model.paused else self.first_runs()

    @precondition(lambda self: self.open)
    @rule(pick=picks, keyed=st.booleans())
    def ask(self, pick, keyed):
        node = one_of(self.open, pick)
        asked = f"Question {node.attempts}?"

        def call(claim):
            return claim.ask(f"Attempt {claim.attempt}?", key=asked, timeout=3600) if keyed else claim.ask(asked)

        self.park(node, Wait("answer", call))

    @precondition(lambda self: self.model.waiting_for("answer"))
    @rule(pick=picks, value=picks)
    def answer(self, pick, value):
        node = one_of(self.model.waiting_for("answer"), pick)
        self.task.answer(node.spec.id, value)
        node.wake(value)

    @precondition(unpaused)
    @rule(pick=picks, how=st.sampled_from(["ask", "ask", "nap", "nap", "sleep", "sleep for good"]))
    def wait_for_a_time(self, pick, how):
        node = one_of(self.first_runs(), pick)
        key = f"unanswered {node.attempts}"
        call = {
            "ask": lambda claim: claim.ask("Anyone?", key=key, timeout=0.05, default="nobody"),
            "nap": lambda claim: claim.sleep(0.001),
            "sleep": lambda claim: claim.sleep(0.11),
            "sleep for good": lambda claim: claim.sleep(3600),
        }[how]
        if how == "nap":
            node.waited.append((call, call(self.open[node].claim)))
            return
        self.park(node, Wait("time", call))
        if how != "sleep for good":
            node.wake("nobody" if how == "ask" else None)
            self.start(node, wait=20)

    @rule(name=names, to=st.none() | picks, values=st.lists(picks, min_size=1, max_size=2))
    def send(self, name, to, values):
        step = None if to is None else one_of(self.model.nodes, to).spec.id
        for value in values:
            with refused_if(self.model.status in ENDED, Conflict):
                self.task.send(name, value, step=step)
                self.model.messages.append((name, step, value))
                self.model.settle()

    @precondition(TaskMachine.first_runs)
    @rule(pick=picks, name=names, timeout=st.sampled_from([None, 3600]))
    def receive(self, pick, name, timeout):
        node = one_of(self.first_runs(), pick)
        wait = Wait("message", lambda claim: claim.receive(name, timeout=timeout), name)
        if message := self.model.message_for(node, name):
            assert wait.call(self.open[node].claim) == message[2]
            node.waited.append((wait.call, self.model.take(node, message)))
        else:
            self.park(node, wait)

    @precondition(TaskMachine.first_runs)
    @rule(pick=picks, plan=st.lists(options, min_size=1, max_size=3), until=st.sampled_from(["all", "first"]))
    def spawn(self, pick, plan, until):
        node, children = one_of(self.first_runs(), pick), {}
        steps = [self.new_step(each | {"after": []}) for each in plan]
        for step in steps:
            children[step.id] = child = self.model.add(replace(step, id=f"{node.spec.id}/{step.id}"))
            child.is_child = child.used_memory = True

        def call(claim):
            outcome = claim.spawn(steps, until=until)
            return outcome.status, outcome.results, outcome.errors.keys()

        node.has_spawned = node.used_memory = True
        self.park(node, Wait(until, call, children))

    def yet_to_lock(self):
        """An attempt that has been through the block would wait in its worker."""
        return [node for node in self.unpaused() if not self.open[node].has_locked]

    @precondition(lambda self: len(self.yet_to_lock()) > 1)
    @rule(pick=picks)
    def queue_for_a_lock(self, pick):
        holder, node = one_of(self.yet_to_lock(), pick), one_of(self.yet_to_lock(), pick + 1)

        def call(claim):
            with claim.limit("lock", slots=1):
                return None

        with self.open[holder].claim.limit("lock", slots=1):
            self.park(node, Wait("permit", call))
            assert self.task.snapshot().steps[node.spec.id].status == "waiting"
        call(self.start(node, wait=20).claim)
        self.open[holder].has_locked = self.open[node].has_locked = True


@pytest.mark.timeout(300)
def test_the_public_api_agrees_with_the_model(url, monkeypatch):
    monkeypatch.setattr(permits, "SHORT_WAIT", 0.001)
    seeded = settings(
        max_examples=EXAMPLES * (1 if url.startswith("memory") else 5),
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Shrinking against a server takes minutes.
        suppress_health_check=list(HealthCheck),
    )
    run_machine(lambda: WaitingMachine(url), settings=seeded)


def test_a_cycle_through_a_skipped_step_is_refused(url, namespace):
    with sync.connect(url, namespace=namespace) as memory:
        task = memory.create_task("Goal", [Step("a"), Step("b", after=["a"]), Step("c", role="c", after=["b"])])
        task.skip("b")
        memory.claim("c").complete()
        with pytest.raises(InvalidPlan, match="cycle"):
            task.add_steps([Step("d", after=["c"])], before=["a"])
