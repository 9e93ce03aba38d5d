"""A task in plain Python, for test_reference_model.py to compare with."""

from collections import Counter
from dataclasses import dataclass

from workmem_dist import Step

ENDED = ("succeeded", "failed", "skipped", "cancelled")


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
    answer: tuple | None = None
    memos: int = 0

    @property
    def cause(self):
        return (self.spec.id, self.detail) if self.status == "failed" else self.detail

    def skipped_for(self, why):
        return (self.status, self.detail) == ("skipped", why)

    def end(self, status, detail=None):
        self.version += self.stood != (status, detail)
        self.status, self.detail, self.stood = status, detail, None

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

    @property
    def status(self):
        if self.cancelled:
            return "cancelled"
        if self.keep_open or any(node.status not in ENDED for node in self.nodes):
            return "paused" if self.paused else "running"
        failed = any(node.status == "failed" and not node.spec.allow_failure for node in self.nodes)
        return "failed" if failed else "succeeded"

    def add(self, spec):
        parents = [node for node in self.nodes if node.spec.id in spec.after]
        self.nodes.append(Node(spec, parents, reopened=any(parent.reopened for parent in parents)))
        return self.nodes[-1]

    def settle(self):
        while free := [n for n in self.having("blocked") if all(parent.status in ENDED for parent in n.parents)]:
            free[0].admit()
        self.paused &= self.status not in ENDED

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
        node.status, node.answer = "blocked", None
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
