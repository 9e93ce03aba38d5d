"""What the dashboard reads of one task. Values go as text, so that no browser rounds a number."""

from typing import Any

import msgspec

from workmem_dist.client.task import Task
from workmem_dist.diagnostics import snapshots
from workmem_dist.diagnostics.reasons import step_reasons, task_reasons, with_ended_backoffs
from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import brief, bulky_of
from workmem_dist.model.shape import one_line
from workmem_dist.model.stored import NoteRow
from workmem_dist.retrieval.background import Background
from workmem_dist.retrieval.inputs import Standpoint
from workmem_dist.retrieval.refs import Refs
from workmem_dist.store.context_log import read_contexts
from workmem_dist.store.task_store import parse_note, parse_spec, parse_step

LONGEST_TEXT = 1_000_000
MOST_NOTES = 200


def shown(stored: str | None, ref: str) -> dict[str, str] | None:
    """A bulky value goes as its preview, with the ref that gives it whole."""
    if stored is None:
        return None
    if bulky_of(stored):
        return {"text": brief(stored), "ref": ref}
    return {"text": msgspec.json.format(stored) if stored.startswith(("{", "[")) else brief(stored)}


async def plan(task: Task) -> list[dict[str, Any]]:
    """In the order in which the steps were added."""
    store = await task._store()
    _, (rows, specs) = await store.hashes("steps", "specs")
    found = []
    for step_id in snapshots.in_plan_order(rows):
        if step_id in specs:  # Else it is being added right now.
            spec = parse_spec(await store.unpack(specs[step_id]))
            found.append(
                {"id": step_id, "role": spec.role, "after": spec.parents, "about": one_line(spec.instruction, 120)}
            )
    return found


async def present(task: Task) -> dict[str, Any]:
    """What events do not tell: the task's settings, and why it and its steps wait."""
    store = await task._store()
    state, (rows, constraints, fields) = await store.hashes("steps", "constraints", "task")
    steps, roster = snapshots.in_plan_order(rows), await store.namespace.roster()
    return {
        "now": await store.namespace.now(store.keys.partition),
        "goal": await store.value(fields["goal"]),
        "constraints": list((await store.constraints(constraints)).items()),
        "spend_limit": state.spend_limit,
        "plan_version": [state.plan_version, state.spreading],
        "reasons": task_reasons(task.id, await with_ended_backoffs(store, state), roster),
        "step_reasons": list((await step_reasons(store, state, steps, roster)).items()),
        "questions": [(name, await store.value(step.question)) for name, step in steps.items() if step.question],
    }


async def step(task: Task, step_id: str) -> dict[str, Any]:
    store = await task._store()
    found = await store.fields_of(steps=[step_id], results=[step_id])
    if not found["steps"]:
        raise NotFound(f"task {task.id!r} has no step {step_id!r}")
    spec, row = (await store.specs([step_id]))[step_id], parse_step(found["steps"][step_id])
    numbers = sorted(map(int, await store.links("note", step_id) + await store.links("feedback", step_id)))
    notes = await store.fields("notes", map(str, numbers[-MOST_NOTES:]))
    earlier = await store.replaced_results(step_id, row)
    return {
        "instruction": spec.instruction,
        "input": None if spec.input == "null" else shown(spec.input, f"input:{step_id}"),
        "result": shown(found["results"].get(step_id), f"result:{step_id}"),
        "earlier": [shown(stored, f"earlier:{step_id}") for stored in earlier],
        "notes": [_note(number, parse_note(note)) for number, note in notes.items()],
        "older_notes": len(numbers) - len(notes),
    }


async def context(task: Task, step_id: str, number: int) -> Any:
    """The step's context of that number, counted from 1."""
    store = await task._store()
    chosen = (await store.links("context", step_id))[number - 1 : number]
    if not chosen:
        raise NotFound(f"step {step_id!r} has no context number {number}")
    return (await read_contexts(store, chosen))[0]


async def text(task: Task, ref: str, step_id: str | None) -> str:
    store = await task._store()
    specs = await store.specs([step_id] if step_id else [])
    standpoint = Standpoint(step_id, specs[step_id]) if step_id in specs else Standpoint()
    whole = await Refs(store, standpoint, Background(task._services)).text_of(ref)
    rest = len(whole) - LONGEST_TEXT
    return whole if rest <= 0 else f"{whole[:LONGEST_TEXT]}\n[{rest:,} more characters: task.read({ref!r}) has them]"


def _note(number: str, note: NoteRow) -> dict[str, Any]:
    return {
        "ref": f"note:{number}",
        "kind": note.kind,
        "name": note.name,
        "args": shown(note.args, f"args:{number}"),
        "value": shown(note.text, f"note:{number}"),
    }
