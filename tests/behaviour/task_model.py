"""A task in plain Python, for test_reference_model.py to compare with."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from workmem_dist import Step

ENDED = ("succeeded", "failed", "skipped", "cancelled")


class Memo(NamedTuple):
    value: str
    shared: bool
    ran: bool  # in this step
    is_new: bool


class Wait(NamedTuple):
    """`call` makes it on a claim. `on` is the name of a message, or the children by the ids that they were given."""

    kind: str
    call: object
    on: object = None


@dataclass(eq=False)
class Node:
    spec: Step
    parents: list
    status: str = "blocked"
    detail: object = None  # a result, how it failed, or why it was skipped: "operator", "when" or a `cause`
    attempts: int = 0
    failures: int = 0
    version: int = 0  # moves when the outcome differs from the one that `stood` before it was reopened
    stood: tuple | None = None
    saw: list | None = None  # its parents' versions when it last ran
    reopened: bool = False
    used_memory: bool = False
    memos: dict = field(default_factory=dict)
    wait: Wait | None = None
    waited: list = field(default_factory=list)  # (call, value) for the waits that are over
    received: dict = field(default_factory=dict)
    is_child: bool = False
    has_spawned: bool = False

    @property
    def cause(self):
        return (self.spec.id, self.detail) if self.status == "failed" else self.detail

    @property
    def has_failed(self):
        return self.status == "failed" and not self.spec.allow_failure

    def skipped_for(self, why):
        return (self.status, self.detail) == ("skipped", why)

    def end(self, status, detail=None):
        self.version += self.stood != (status, detail)
        self.status, self.detail, self.stood = status, detail, None

    def wake(self, value):
        self.waited.append((self.wait.call, value))
        self.status, self.wait = "ready", None

    def cancel(self):
        if self.status == "waiting" and self.wait.kind in ("all", "first"):
            for child in self.wait.on.values():
                child.cancel()
        if self.status not in ENDED:
            self.end("cancelled", self.spec.id)

    def hear_children(self):
        children, is_race = self.wait.on, self.wait.kind == "first"
        results = {id: child.detail for id, child in children.items() if child.status == "succeeded"}
        for child in children.values() if is_race and results else ():
            child.cancel()
        if all(child.status in ENDED for child in children.values()):
            has_succeeded = results if is_race else not any(child.has_failed for child in children.values())
            self.wake(("succeeded" if has_succeeded else "failed", results, children.keys() - results.keys()))

    def admit(self):
        unneeded = [parent for parent in self.parents if parent.skipped_for("when")]
        broken = [parent for parent in self.parents if parent.status != "succeeded" and parent not in unneeded]
        fatal = [
            parent
            for parent in sorted(broken, key=lambda parent: parent.spec.id)
            if not parent.skipped_for("operator") and not (parent.status == "failed" and parent.spec.allow_failure)
        ]
        if self.stood == ("skipped", "operator"):
            self.end(*self.stood)
        elif self.spec.when == "succeeded" and fatal:
            self.end("skipped", fatal[0].cause)
        elif {"succeeded": unneeded, "failed": not broken, "always": False}[self.spec.when]:
            self.end("skipped", "when")
        elif self.stood and self.stood[0] != "skipped" and self.saw == [parent.version for parent in self.parents]:
            self.end(*self.stood)
        else:
            self.status, self.failures = "ready", 0 if self.stood else self.failures


class Model:
    """The promises about one task. Steps that lost a race for a fact wait in its `turns`."""

    def __init__(self, keep_open):
        self.nodes, self.facts, self.turns = [], {}, {}
        self.keep_open, self.paused, self.cancelled = keep_open, False, False
        self.versions, self.spent, self.limit = Counter(), 0, 10
        self.messages, self.parked = [], []  # (name, step, value), and steps; the oldest first
        self.shared = {}  # (author, value) by key

    @property
    def status(self):
        if self.cancelled:
            return "cancelled"
        if self.keep_open or any(node.status not in ENDED for node in self.nodes):
            return "paused" if self.paused else "running"
        failed = any(node.has_failed and not node.is_child for node in self.nodes)
        return "failed" if failed else "succeeded"

    def add(self, spec):
        parents = [node for node in self.nodes if node.spec.id in spec.after]
        self.nodes.append(Node(spec, parents, reopened=any(parent.reopened for parent in parents)))
        return self.nodes[-1]

    def waiting_for(self, *kinds):
        return [node for node in self.parked if node.status == "waiting" and node.wait.kind in kinds]

    def park(self, node, wait):
        node.status, node.wait = "waiting", wait
        self.parked = [*(other for other in self.parked if other is not node), node]

    def message_for(self, node, name):
        return next((each for each in self.messages if each[:2] in ((name, None), (name, node.spec.id))), None)

    def settle(self):
        for node in self.waiting_for("message"):
            if message := self.message_for(node, node.wait.on):
                node.wake(self.take(node, message))
        for node in self.waiting_for("all", "first"):
            if node.status == "waiting":
                node.hear_children()
        for node in self.having(*ENDED):
            self.leave_turns(node)
        while free := [n for n in self.having("blocked") if all(parent.status in ENDED for parent in n.parents)]:
            free[0].admit()
        self.paused &= self.status not in ENDED

    def take(self, node, message):
        self.messages.remove(message)
        node.received.setdefault(message[0], []).append(message[2])
        return message[2]

    def having(self, *statuses):
        return [node for node in self.nodes if node.status in statuses]

    def claimable(self):
        behind = [node for queue in self.turns.values() for node in queue[1:]]
        return [] if self.paused else [node for node in self.having("ready") if node not in behind]

    def race_lost(self, node, guards):
        """The first fact that has moved on, or whose turn is another's."""
        has_turn = any(node in queue for queue in self.turns.values())
        for key, version in guards.items():
            queue = self.turns.get(key)
            if version != self.versions[key] or (queue and not has_turn and queue[0].status == "running"):
                return key
        return None

    def with_dependants(self, node):
        below = (each for child in self.nodes if node in child.parents for each in self.with_dependants(child))
        return list(dict.fromkeys([node, *below]))

    def can_reopen(self, node):
        """Redoing steps that used facts or added steps is left to test_correction_properties.py."""
        return not any(n.used_memory or n.stood or n.status == "running" for n in self.with_dependants(node))

    def reopen(self, node):
        for each in self.with_dependants(node):
            each.reopened = True
        self.block(node)

    def block(self, node):
        """A step that has not ended gave its dependants nothing, so one that an operator skipped is left alone."""
        ended, outcome = node.status in ENDED, (node.status, node.detail)
        node.status, node.waited = "blocked", []
        if ended:
            node.stood = outcome
            for child in self.nodes:
                if node in child.parents:
                    self.block(child)

    def leave_turns(self, node):
        self.turns = {key: [other for other in queue if other is not node] for key, queue in self.turns.items()}

    def facts_after(self, changes):
        facts = dict(self.facts)
        for key, change in changes:
            facts[key] = change(facts.get(key))
        return facts

    def write(self, changes):
        self.facts = self.facts_after(changes)
        self.versions.update({key for key, _ in changes})
