"""Fetches what a context may draw on, in two round trips and a bounded amount, whatever the size of the task."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workmem_dist.context.material import Line, Material, Neighbour, Note, Value
from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import BULKY_CHARACTERS, bulky_of
from workmem_dist.model.shape import describe
from workmem_dist.model.values import as_text, decode
from workmem_dist.retrieval.background import Background
from workmem_dist.store.context_reads import NoteCache
from workmem_dist.store.schema.rows import FactRow, NoteRow, SpecRow
from workmem_dist.store.tasks import TaskStore

MOST_INPUTS = 200
MOST_APPENDS = 200
LONGEST_TURN, TURN_END = 1_000_000, 600
# Bulky values are fetched while their characters, all told, come to less than this for each token of the budget.
CHARACTERS_A_TOKEN = 8


@dataclass(frozen=True)
class Viewer:
    """Whose view this is: a step's, with its staged facts (JSON, or None if unset) and constraints, or the task's."""

    step_id: str | None = None
    spec: SpecRow = field(default_factory=SpecRow)
    facts: Mapping[str, str | None] = field(default_factory=dict)
    constraints: Mapping[str, bool] = field(default_factory=dict)
    attempt: int | None = None
    # Takes facts as they are now to what this step may see of them.
    as_seen: Callable[[Mapping[str, FactRow]], Awaitable[Mapping[str, FactRow]]] | None = None

    async def view(self, facts: Mapping[str, FactRow]) -> Mapping[str, FactRow]:
        return await self.as_seen(facts) if self.as_seen else facts


class Request(NamedTuple):
    budget: int
    query: str | None
    pin: Sequence[str]
    exclude: Collection[str]


class Gathering:
    """`facts` holds the stored facts that the material was made from."""

    def __init__(
        self, task: TaskStore, viewer: Viewer, request: Request, background: Background, notes: NoteCache
    ) -> None:
        self._background = background
        self._known_notes = notes
        self.facts: Mapping[str, FactRow] = {}
        self._task = task
        self._viewer = viewer
        self._request = request
        self._hidden = {*request.pin, *request.exclude}
        self._allowance = request.budget * CHARACTERS_A_TOKEN

    async def material(self) -> Material:
        task, request, step_id, spec = self._task, self._request, self._viewer.step_id, self._viewer.spec
        survey = await task.context_reads.survey(step_id)
        asked_for = re.findall(r"[\w:.-]+", request.query or "")[:32]
        parents = [parent for parent in spec.parents if parent not in self._hidden]
        if len(parents) > MOST_INPUTS:
            parents.sort(key=set(asked_for).__contains__, reverse=True)
        found = await task.context_reads.fetch(
            survey,
            facts=[*request.pin, *survey.oldest_facts, *asked_for, *survey.newest_facts, *self._viewer.facts],
            results=[*request.pin, *parents[:MOST_INPUTS], *survey.finished],
            steps=[step_id] if step_id else [],
            known=self._known_notes,
        )
        self.facts, results, steps = await self._viewer.view(found.facts), found.results, found.steps
        pinned = [value for name in request.pin for value in await self._pinned(name, results)]
        step_input = None if spec.input == "null" else await self._value("input", f"input:{step_id}", spec.input)
        # Notes from before a correction rest on the wrong value.
        outdated = steps[step_id].notes_from if step_id else 0
        notes = [
            await self._note(n, note) for n, note in reversed(found.notes.items()) if not note.step or n > outdated
        ]
        without_result = await task.steps.get(parent for parent in parents[:MOST_INPUTS] if parent not in results)
        state, goal = survey.state, await task.values.load(survey.goal)
        recalled = await self._background.recalled(state, goal)
        error = steps[step_id].error if step_id else None
        return Material(
            goal=goal,
            constraints=survey.constraints | dict(self._viewer.constraints),
            step_id=step_id,
            instruction=spec.instruction,
            input=step_input,
            pinned=pinned,
            query=request.query,
            results=[await self._result(name, results) for name in parents[:MOST_INPUTS] if name in results],
            failures=[Line(name, f"error:{name}", step.error) for name, step in without_result.items() if step.error],
            error=Line("error", f"error:{step_id}", error) if error else None,
            feedback=await self._feedback(survey.feedback),
            facts=await self._facts(),
            recalled=[line for line in recalled if line.label.rpartition(" (")[0] not in request.exclude],
            conversation=await self._background.turns(state),
            counts=dict(sorted(state.counts.items())),
            neighbours=[
                Neighbour(name, steps[name].status, instruction[:120])
                for name, instruction in found.instructions.items()
                if name not in self._hidden
            ],
            notes=notes[::-1],
            others=[
                _as_stored(name, f"result:{name}", results[name])
                for name in survey.finished
                if name in results and name not in self._hidden and name != step_id and name not in spec.parents
            ],
            digests=[
                Line(f"{digest.steps} steps", f"digest:{digest.number}", digest.text)
                for digest in survey.digests
                if not state.stale_digests
            ],
            unfetched={
                ref: count
                for ref, count in [
                    ("facts", survey.fact_count - len(self.facts)),
                    ("notes", survey.note_count - len(found.notes)),
                    ("inputs", len(parents) - MOST_INPUTS),
                ]
                if count > 0
            },
        )

    async def _pinned(self, name: str, results: Mapping[str, str]) -> list[Value]:
        values = []
        if name in self._viewer.facts:
            if staged := self._viewer.facts[name]:
                values.append(Value(name, f"fact:{name}", staged))
        elif json := await self._task.facts.json(name, self.facts.get(name, FactRow())):
            values.append(Value(name, f"fact:{name}", json))
        if name in results:
            values.append(Value(name, f"result:{name}", await self._task.values.unpack(results[name])))
        if not values:
            raise NotFound(f"cannot pin {name!r}: task {self._task.id!r} has no such fact or result")
        return values

    async def _feedback(self, numbers: Sequence[int]) -> list[Line]:
        """What the step gave last time, and why it was sent back."""
        if not numbers:
            return []
        step_id = str(self._viewer.step_id)
        results = await self._task.steps.results([step_id])
        lines = []
        if step_id in results:
            last = await self._result(step_id, results)
            lines.append(Line("your last result", last.ref, as_text(last.json) if last.json else last.preview))
        for number, row in (await self._task.notes.get(numbers)).items():
            note = await self._note(number, row)
            lines.append(Line(f"from {note.name or 'an operator'}", note.ref, note.text))
        return lines

    async def _facts(self) -> list[Value]:
        staged, values = self._viewer.facts, []
        for key, fact in sorted(self.facts.items(), key=lambda item: (item[1].last, item[0])):
            if key in self._hidden or key in staged or fact.kind == "unset":
                continue
            ref = f"fact:{key}"
            if not fact.has_appends:
                values.append(await self._value(key, ref, fact.stored))
            elif fact.appends <= MOST_APPENDS and self._affords(fact.size):
                values.append(Value(key, ref, await self._task.facts.json(key, fact)))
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
            return Value(name, ref, await self._task.values.unpack(stored))
        return _as_stored(name, ref, stored)

    async def _note(self, number: int, note: NoteRow) -> Note:
        ref = f"note:{number}"
        text = await self._value("", ref, note.text)
        args = note.args and ((await self._value("", ref, note.args)).json or f'{{"omitted":"args:{number}"}}')
        shown = decode(text.json) if text.json else text.preview
        if note.kind == "user" and not text.json and (bulky := bulky_of(note.text)) and bulky.size <= LONGEST_TURN:
            # What a person asks for stands before or after what they pasted.
            whole = await self._task.values.load(note.text)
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
