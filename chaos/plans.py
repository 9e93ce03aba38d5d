"""Random plans, as plain data that both the handler and the checker read."""

import random

from msgspec import Struct

GOAL, CONSTRAINT, INSTRUCTION = "Add up the ledger", "Count nothing twice", "Work out your share"
BASE_FACTS = ("a", "b", "c", "d", "e", "f")
CONTEXT_BUDGET = 300
HABITS = {
    "set": 0.2,
    "promote": 0.03,
    "count": 0.3,
    "list": 0.2,
    "update": 0.05,
    "ticket": 0.03,
    "note": 0.05,
    "context": 0.005,
    "once": 0.03,
    "plan": 0.03,
    "flaky": 0.02,
    "fail": 0.01,
}


class Spec(Struct, omit_defaults=True):
    id: str
    offset: int
    reads: list[str] = []
    does: list[str] = []
    after: list[str] = []
    when: str = "succeeded"
    allow_failure: bool = False


class Plan(Struct):
    id: str
    specs: list[Spec]
    facts: dict[str, int]
    corrections: list[tuple[str, int]]


def random_plan(task_id: str, rng: random.Random) -> Plan:
    specs: list[Spec] = []
    for number in range(rng.randrange(20, 140)):
        after = [spec.id for spec in rng.sample(specs, min(number, rng.choice([0, 0, 1, 1, 2])))]
        specs.append(
            Spec(
                id=f"s{number}",
                offset=rng.randrange(1000),
                reads=[rng.choice(BASE_FACTS)] if rng.random() < 0.2 else [],
                does=[habit for habit, chance in HABITS.items() if rng.random() < chance],
                after=after,
                when=rng.choices(["succeeded", "always", "failed"], [94, 5, 1])[0] if after else "succeeded",
                allow_failure=rng.random() < 0.3,
            )
        )
    corrections = [(rng.choice(BASE_FACTS), rng.randrange(100)) for _ in range(rng.choice([0, 0, 1, 2]))]
    return Plan(task_id, specs, {key: rng.randrange(100) for key in BASE_FACTS}, corrections)


def value_of(spec: Spec, seen: list[int]) -> int:
    return (spec.offset + sum(seen)) % 997 + 1


def fails(spec: Spec, value: int) -> bool:
    return "fail" in spec.does and value % 2 == 0


def added_by(spec: Spec, value: int) -> list[Spec]:
    """They depend on the value, so a correction keeps, changes or withdraws them."""
    if "plan" not in spec.does:
        return []
    parts = [Spec(f"{spec.id}.{n}", n * value, ["a"], ["count", "list"]) for n in range(value % 3)]
    return [*parts, Spec(f"{spec.id}.join", 0, does=["count"], after=[part.id for part in parts])]
