"""Fetches what a context may draw on, in two round trips and a bounded amount, whatever the size of the task."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from workmem_dist.context.material import Line, Material, Neighbour, Note, Value
from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import BULKY_CHARACTERS, bulky_of
from workmem_dist.model.shape import describe
from workmem_dist.model.stored import Digest, FactRow, NoteRow, SpecRow
from workmem_dist.model.values import as_text, decode
from workmem_dist.retrieval.background import Background
from workmem_dist.store.namespace import pairs
from workmem_dist.store.task_store import Read, TaskStore, links_under, parse_note, parse_spec, parse_step, parse_task

FACTS_AT_EACH_END = 100
MOST_INPUTS = 200
MOST_NOTES = 400
MOST_OTHERS = 16
MOST_NEIGHBOURS = 5
MOST_APPENDS = 200
MOST_FEEDBACK = 5
LONGEST_TURN, TURN_END = 1_000_000, 600
# Bulky values are fetched while their characters, all told, come to less than this for each token of the budget.
CHARACTERS_A_TOKEN = 8


@dataclass(frozen=True)
class Standpoint:
    """Whose view this is: a step's, with its staged facts (JSON, or None if unset) and constraints, or the task's."""

    step_id: str | None = None
    spec: SpecRow = field(default_factory=SpecRow)
    facts: Mapping[str, str | None] = field(default_factory=dict)
    constraints: Mapping[str, bool] = field(default_factory=dict)
    attempt: int | None = None
    # For a redo: takes a fact as it is now to what this step may see of it.
    rewind: Callable[[str, FactRow], Awaitable[FactRow]] | None = None

    async def view(self, key: str, fact: FactRow) -> FactRow:
        return await self.rewind(key, fact) if self.rewind else fact


class Request(NamedTuple):
    budget: int
    query: str | None
    pin: Sequence[str]
    exclude: Collection[str]


class Gathering:
    """`facts` holds the stored facts that the material was made from."""

    def __init__(self, task: TaskStore, standpoint: Standpoint, request: Request, background: Background) -> None:
        self._background = background
        self.facts: dict[str, FactRow] = {}
        self._task = task
        self._standpoint = standpoint
        self._request = request
        self._hidden = {*request.pin, *request.exclude}
        self._allowance = request.budget * CHARACTERS_A_TOKEN

    async def material(self) -> Material:
        task, request, step_id, spec = self._task, self._request, self._standpoint.step_id, self._standpoint.spec
        owners = ["", step_id] if step_id else [""]
        (
            (row, goal),
            rules,
            digests,
            fact_count,
            oldest,
            newest,
            finished,
            near,
            feedback,
            *note_pages,
        ) = await task.read(
            ("HMGET", "task", "state", "goal"),
            ("HGETALL", "constraints"),
            ("HGET", "digests", "index"),
            ("ZCARD", "fact_order"),
            ("ZRANGE", "fact_order", 0, FACTS_AT_EACH_END - 1),
            ("ZRANGE", "fact_order", -FACTS_AT_EACH_END, -1),
            ("ZRANGE", "unfolded", -MOST_OTHERS, -1),
            _neighbours(step_id),
            links_under("feedback", step_id or "", limit=MOST_FEEDBACK, backwards=True),
            *(links_under("note", owner, limit=MOST_NOTES, backwards=True) for owner in owners),
            *(("ZLEXCOUNT", "links", f"[note\t{owner}\t", f"(note\t{owner}\n") for owner in owners),
        )
        asked_for = re.findall(r"[\w:.-]+", request.query or "")[:32]
        parents = [parent for parent in spec.parents if parent not in self._hidden]
        if len(parents) > MOST_INPUTS:
            parents.sort(key=set(asked_for).__contains__, reverse=True)
        near = [member.rpartition("\t")[2] for member in near]
        numbers = sorted(int(link[-12:]) for page in note_pages[: len(owners)] for link in page)
        known = task.last_notes
        found = await task.fields_of(
            facts=[*request.pin, *oldest, *asked_for, *newest, *self._standpoint.facts],
            results=[*request.pin, *parents[:MOST_INPUTS], *finished],
            steps=[*owners[1:], *near],
            specs=near,
            notes=[str(number) for number in numbers if number not in known],
        )
        self.facts = {key: await self._standpoint.view(key, FactRow.parse(row)) for key, row in found["facts"].items()}
        results, steps = found["results"], {name: parse_step(stored) for name, stored in found["steps"].items()}
        pinned = [value for name in request.pin for value in await self._pinned(name, results)]
        step_input = None if spec.input == "null" else await self._value("input", f"input:{step_id}", spec.input)
        task.last_notes = rows = {n: known.get(n) or parse_note(found["notes"][str(n)]) for n in numbers}
        # Notes from before a correction rest on the wrong value.
        outdated = steps[step_id].notes_from if step_id else 0
        notes = [await self._note(n, note) for n, note in reversed(rows.items()) if not note.step or n > outdated]
        without_result = await task.steps(parent for parent in parents[:MOST_INPUTS] if parent not in results)
        state, goal = parse_task(row), await task.value(goal)
        recalled = await self._background.recalled(state, goal)
        error = steps[step_id].error if step_id else None
        return Material(
            goal=goal,
            constraints=await task.constraints(pairs(rules)) | dict(self._standpoint.constraints),
            step_id=step_id,
            instruction=spec.instruction,
            input=step_input,
            pinned=pinned,
            query=request.query,
            results=[await self._result(name, results) for name in parents[:MOST_INPUTS] if name in results],
            failures=[Line(name, f"error:{name}", step.error) for name, step in without_result.items() if step.error],
            error=Line("error", f"error:{step_id}", error) if error else None,
            feedback=await self._feedback([str(int(link[-12:])) for link in reversed(feedback)]),
            facts=await self._facts(),
            recalled=[line for line in recalled if line.label.rpartition(" (")[0] not in request.exclude],
            conversation=await self._background.turns(state),
            counts=dict(sorted(state.counts.items())),
            neighbours=[
                Neighbour(name, steps[name].status, "" if bulky_of(stored) else parse_spec(stored).instruction[:120])
                for name, stored in found["specs"].items()
                if name not in self._hidden
            ],
            notes=notes[::-1],
            others=[
                _as_stored(name, f"result:{name}", results[name])
                for name in finished
                if name in results and name not in self._hidden and name != step_id and name not in spec.parents
            ],
            digests=[
                Line(f"{digest.steps} steps", f"digest:{digest.number}", digest.text)
                for digest in msgspec.json.decode(digests or "[]", type=list[Digest])
                if not state.stale_digests
            ],
            unfetched={
                ref: count
                for ref, count in [
                    ("facts", fact_count - len(self.facts)),
                    ("notes", sum(note_pages[len(owners) :]) - len(numbers)),
                    ("inputs", len(parents) - MOST_INPUTS),
                ]
                if count > 0
            },
        )

    async def _pinned(self, name: str, results: Mapping[str, str]) -> list[Value]:
        values = []
        if name in self._standpoint.facts:
            if staged := self._standpoint.facts[name]:
                values.append(Value(name, f"fact:{name}", staged))
        elif (fact := self.facts.get(name, FactRow())).kind != "unset":
            values.append(Value(name, f"fact:{name}", await self._task.fact_json(name, fact)))
        if name in results:
            values.append(Value(name, f"result:{name}", await self._task.unpack(results[name])))
        if not values:
            raise NotFound(f"cannot pin {name!r}: task {self._task.id!r} has no such fact or result")
        return values

    async def _feedback(self, numbers: Sequence[str]) -> list[Line]:
        """What the step gave last time, and why it was sent back."""
        if not numbers:
            return []
        step_id = str(self._standpoint.step_id)
        found = await self._task.fields_of(notes=numbers, results=[step_id])
        lines = []
        if step_id in found["results"]:
            last = await self._result(step_id, found["results"])
            lines.append(Line("your last result", last.ref, as_text(last.json) if last.json else last.preview))
        for number, row in found["notes"].items():
            note = await self._note(int(number), parse_note(row))
            lines.append(Line(f"from {note.name or 'an operator'}", note.ref, note.text))
        return lines

    async def _facts(self) -> list[Value]:
        staged, values = self._standpoint.facts, []
        for key, fact in sorted(self.facts.items(), key=lambda item: (item[1].last, item[0])):
            if key in self._hidden or key in staged or fact.kind == "unset":
                continue
            ref = f"fact:{key}"
            if not fact.has_appends:
                values.append(await self._value(key, ref, fact.stored))
            elif fact.appends <= MOST_APPENDS and self._affords(fact.size):
                values.append(Value(key, ref, await self._task.fact_json(key, fact)))
            else:
                values.append(
                    Value(key, ref, None, f"a list of about {fact.size:,} bytes, from {fact.appends:,} appends")
                )
        for key, json in staged.items():
            if json and key not in self._hidden:
                whole = self._affords(len(json))
                values.append(Value(key, f"fact:{key}", json if whole else None, "" if whole else describe(json)))
        return values

    async def _result(self, name: str, results: Mapping[str, str]) -> Value:
        return await self._value(name, f"result:{name}", results[name])

    async def _value(self, name: str, ref: str, stored: str) -> Value:
        if (bulky := bulky_of(stored)) and self._affords(bulky.size):
            return Value(name, ref, await self._task.unpack(stored))
        return _as_stored(name, ref, stored)

    async def _note(self, number: int, note: NoteRow) -> Note:
        ref = f"note:{number}"
        text = await self._value("", ref, note.text)
        args = note.args and ((await self._value("", ref, note.args)).json or f'{{"omitted":"args:{number}"}}')
        shown = decode(text.json) if text.json else text.preview
        if note.kind == "user" and not text.json and (bulky := bulky_of(note.text)) and bulky.size <= LONGEST_TURN:
            # What a person asks for stands before or after what they pasted.
            whole = await self._task.value(note.text)
            shown = f"{whole[:TURN_END]} … {whole[-TURN_END:]}"
        return Note(ref, note.kind, shown, bool(text.json), note.name, args, note.call_id, note.key)

    def _affords(self, size: int) -> bool:
        if size <= BULKY_CHARACTERS:
            return True
        if size > self._allowance:
            return False
        self._allowance -= size
        return True


def _as_stored(name: str, ref: str, stored: str) -> Value:
    bulky = bulky_of(stored)
    return Value(name, ref, None, bulky.preview) if bulky else Value(name, ref, stored)


def _neighbours(step_id: str | None) -> Read:
    """The steps that wait for this one; for the task's view, those that are ready."""
    if step_id:
        return links_under("waits", step_id, limit=MOST_NEIGHBOURS)
    return ("ZRANGE", "ready", 0, MOST_NEIGHBOURS - 1)
