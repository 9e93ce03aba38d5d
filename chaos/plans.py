"""Random plans, as plain data that both the handler and the checker read."""

import random

from msgspec import Struct

GOAL, CONSTRAINT, INSTRUCTION = "Add up the ledger", "Count nothing twice", "Work out your share"
BASE_FACTS = ("alpha", "beta", "gamma", "delta", "kappa", "omega")
WAYS = {"get": 12, "context": 1, "read": 2, "search": 1}
CONTEXT_BUDGET = 300
LETTERS, ITEMS = 3, 5
SHORT_TIMEOUT, NOBODY = 0.3, "nobody"
GATES = 4  # With one, its queue would set the pace of the whole run.
SLOTS, PER_MINUTE, COST = 2, 60, 3
HABITS = {
    "set": 0.2,
    "promote": 0.03,
    "count": 0.3,
    "list": 0.2,
    "update": 0.05,
    "ticket": 0.03,
    "stub": 0.02,
    "note": 0.05,
    "context": 0.005,
    "once": 0.03,
    "turns": 0.01,
    "plan": 0.03,
    "flaky": 0.02,
    "fail": 0.01,
    "sleep": 0.01,
    "receive": 0.005,
    "pool": 0.005,
    "listen": 0.003,
    "ask": 0.005,
    "spawn": 0.015,
    "race": 0.007,
    "gate": 0.01,
    "share": 0.02,
    "later": 0.003,
    "emit": 0.01,
}


class Spec(Struct, omit_defaults=True):
    """`way` is how it takes the facts in `reads`, and the last stub."""

    id: str
    offset: int
    reads: list[str] = []
    does: list[str] = []
    after: list[str] = []
    when: str = "succeeded"
    allow_failure: bool = False
    way: str = "get"


class Plan(Struct):
    """`damage` is a command, and the name of the task's key that it is to ruin."""

    id: str
    specs: list[Spec]
    facts: dict[str, int]
    corrections: list[tuple[str, int]]
    damage: tuple[str, str] | None = None


def random_plan(task_id: str, rng: random.Random) -> Plan:
    specs: list[Spec] = []
    for number in range(rng.randrange(20, 140)):
        after = [spec.id for spec in rng.sample(specs, min(number, rng.choice([0, 0, 1, 1, 2])))]
        does = [habit for habit, chance in HABITS.items() if rng.random() < chance]
        (way,) = rng.choices(list(WAYS), [0, 1, 1, 1] if "stub" in does else list(WAYS.values()))
        specs.append(
            Spec(
                id=f"s{number}",
                offset=rng.randrange(1000),
                reads=[rng.choice(BASE_FACTS)] if rng.random() < 0.2 else [],
                does=does,
                way=way,
                after=after,
                when=rng.choices(["succeeded", "always", "failed"], [94, 5, 1])[0] if after else "succeeded",
                allow_failure=rng.random() < 0.3,
            )
        )
    corrections = [(rng.choice(BASE_FACTS), rng.randrange(100)) for _ in range(rng.choice([0, 0, 1, 2]))]
    return Plan(task_id, specs, {key: rng.randrange(100) for key in BASE_FACTS}, corrections)


def random_damage(rng: random.Random) -> tuple[str, str]:
    return rng.choice(["DEL", "SET"]), rng.choice(["steps", "specs", "facts"])


def worded(key: str, number: int) -> str:
    """A value that a search for its key finds."""
    return f"{key} is {number}"


def takes_result(spec: Spec, has_acted: bool) -> bool:
    """A step that clears up is still given the result of one that acted and was withdrawn, unlike in a fresh run."""
    return spec.when == "succeeded" or not has_acted


def value_of(spec: Spec, seen: list[int]) -> int:
    return (spec.offset + sum(seen)) % 997 + 1


def fails(spec: Spec, value: int) -> bool:
    return "fail" in spec.does and value % 2 == 0


def sleep_of(spec: Spec) -> float:
    """The shortest stays in the worker."""
    return (0.05, 0.3, 0.6)[spec.offset % 3]


def children_of(spec: Spec, value: int) -> list[Spec]:
    """`value` is the parent's before it spawns, so a correction keeps, changes or withdraws them."""
    if "spawn" not in spec.does:
        return []
    name, writes = f"{spec.id}/c", ["count", "list", "set"]
    deeper = [["spawn"], ["race"], [], []][value % 4] if spec.id.count("/") < 3 else []
    children = [
        Spec(f"{name}0", spec.offset, ["alpha"], writes),
        Spec(f"{name}1", value, [], [*writes, "fail"]),
        Spec(f"{name}2", value // 2, ["beta"], writes + deeper, [f"{name}0"]),
        Spec(f"{name}3", 3, [], [*writes, "hear"] if tells(spec) else writes),
    ]
    return children[: 2 + value % 3]


def racers_of(spec: Spec, value: int) -> list[Spec]:
    """They all come to the same value, so the rest of the plan does not depend on which wins."""
    if "race" not in spec.does:
        return []
    extras = [[], [], ["sleep"]]
    return [Spec(f"{spec.id}/r{n}", value, ["alpha"], ["count", "list", "set", *extras[n]]) for n in range(3)]


def tells(spec: Spec) -> bool:
    """Whether it shares a note with its children."""
    return "spawn" in spec.does and spec.offset % 3 == 0


def added_by(spec: Spec, value: int) -> list[Spec]:
    """They depend on the value, so a correction keeps, changes or withdraws them."""
    if "plan" not in spec.does:
        return []
    parts = [Spec(f"{spec.id}.{n}", n * value, ["alpha"], ["count", "list"] + ["once"] * n) for n in range(value % 3)]
    return [*parts, Spec(f"{spec.id}.join", 0, does=["count"], after=[part.id for part in parts])]
