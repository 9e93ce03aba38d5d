"""Chooses what goes into a context: the protected parts, then whole items in order while they fit."""

from collections.abc import Sequence
from typing import NamedTuple

from workmem_dist.context.tokens import Counter
from workmem_dist.errors import BudgetTooSmall
from workmem_dist.model.records import Context


class Item(NamedTuple):
    """`text` is None for a value too bulky to fetch."""

    section: str
    label: str
    ref: str
    text: str | None


class Material(NamedTuple):
    goal: str
    constraints: dict[str, bool]
    instruction: str
    counts: dict[str, int]
    pinned: list[Item]
    items: list[Item]


def assemble(material: Material, budget: int, count: Counter) -> Context:
    protected = count(_render(material, [], 0))
    if protected > budget:
        raise BudgetTooSmall(
            f"the goal, constraints, instruction and pins take {protected} tokens, over the budget of {budget}"
        )
    chosen, room = [], budget - protected
    for item in material.items:
        if item.text is not None and (cost := count(_line(item)) + 1) <= room:
            chosen.append(item)
            room -= cost
    while chosen and count(_render(material, chosen, len(material.items) - len(chosen))) > budget:
        chosen.pop()
    text = _render(material, chosen, len(material.items) - len(chosen))
    if count(text) > budget:
        text = _render(material, [], 0)
    omitted = [item.ref for item in material.items if item not in chosen]
    return Context(text, count(text), [{"role": "user", "content": text}], omitted)


def _line(item: Item) -> str:
    return f"- {item.label}: {item.text}"


def _render(material: Material, chosen: Sequence[Item], left_out: int) -> str:
    sections = {
        "Goal": [material.goal],
        "Constraints": [f"- [{'met' if met else 'open'}] {text}" for text, met in material.constraints.items()],
        "Your step": [material.instruction] * bool(material.instruction),
    }
    for item in [*material.pinned, *chosen]:
        sections.setdefault(item.section, []).append(_line(item))
    sections["Notes"] = sections.pop("Notes", [])[::-1]
    sections["Left out"] = [f"{left_out} items; read the ref 'index'"] * bool(left_out)
    return "\n".join(f"# {title}\n" + "\n".join(lines) for title, lines in sections.items() if lines)
