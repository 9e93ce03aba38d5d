"""Fetches what a context may draw on. The amount is bounded, whatever the size of the task."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from workmem_dist.context.assembly import Item, Material
from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.stored import Digest, FactRow, SpecRow
from workmem_dist.model.values import as_text
from workmem_dist.store.task_store import TaskStore, parse_note, parse_task

MOST = 200


@dataclass(frozen=True)
class Standpoint:
    """Whose view this is: a step's, with its staged facts (JSON, or None if unset) and constraints, or the task's."""

    step_id: str | None = None
    spec: SpecRow | None = None
    facts: Mapping[str, str | None] = field(default_factory=dict)
    constraints: Mapping[str, bool] = field(default_factory=dict)


async def gather(task: TaskStore, standpoint: Standpoint, pin: Sequence[str], exclude: Collection[str]) -> Material:
    step_id, spec = standpoint.step_id, standpoint.spec or SpecRow()
    notes = f"note\t{step_id or ''}"
    (row, goal), rules, fact_keys, note_links, finished, index = await task.read(
        ("HMGET", "task", "state", "goal"),
        ("HGETALL", "constraints"),
        ("ZRANGE", "fact_order", -MOST, -1),
        ("ZRANGE", "links", f"({notes}\n", f"[{notes}\t", "BYLEX", "REV", "LIMIT", 0, MOST),
        ("ZRANGE", "unfolded", -32, -1),
        ("HGET", "digests", "index"),
    )
    rows = await task.fields("facts", dict.fromkeys([*pin, *fact_keys]))
    facts: dict[str, str | None] = {}
    for key, stored in rows.items():
        fact = FactRow.parse(stored)
        if fact.kind != "unset":
            facts[key] = await task.fact_json(key, fact) if key in pin or not bulky_of(fact.stored) else fact.stored
    facts |= standpoint.facts
    results = await task.fields("results", dict.fromkeys([*pin, *spec.after[:MOST], *reversed(finished)]))
    pinned = [Item("Facts", key, f"fact:{key}", as_text(value)) for key in pin if (value := facts.get(key))]
    pinned += [
        Item("Results", key, f"result:{key}", as_text(await task.unpack(results[key]))) for key in pin if key in results
    ]
    if missing := [name for name in pin if name not in {item.label for item in pinned}]:
        raise NotFound(f"cannot pin {missing[0]!r}: task {task.id!r} has no such fact or result")

    hidden = {*pin, *exclude}
    items = [_item("Input", "input", f"input:{step_id}", spec.input)] if spec.input != "null" else []
    items += [
        _item("Results", key, f"result:{key}", results[key])
        for key in spec.after[:MOST]
        if key in results and key not in hidden
    ]
    if step_id and (error := (await task.steps([step_id]))[step_id].error):
        items.append(Item("Last attempt", "error", f"error:{step_id}", error))
    items += [_item("Facts", key, f"fact:{key}", value) for key, value in facts.items() if value and key not in hidden]
    keys_seen = set()
    for number, stored in (await task.fields("notes", [str(int(link[-12:])) for link in note_links])).items():
        note = parse_note(stored)
        if note.key is None or note.key not in keys_seen:
            items.append(_item("Notes", note.name or note.kind, f"note:{number}", note.text))
        keys_seen.add(note.key)
    items += [
        _item("Other work", key, f"result:{key}", value)
        for key, value in results.items()
        if key not in hidden and key not in spec.after
    ]
    digests = msgspec.json.decode(index or "[]", type=list[Digest])
    items += [Item("Other work", "digest", f"digest:{digest.number}", digest.text) for digest in digests]
    constraints = await task.constraints(dict(zip(rules[::2], rules[1::2], strict=True))) | dict(standpoint.constraints)
    return Material(await task.value(goal), constraints, spec.instruction, parse_task(row).counts, pinned, items)


def _item(section: str, label: str, ref: str, stored: str) -> Item:
    return Item(section, label, ref, None if bulky_of(stored) else as_text(stored))
