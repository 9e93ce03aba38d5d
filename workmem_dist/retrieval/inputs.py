"""Fetches what a context may draw on, in two round trips and a bounded amount, whatever the size of the task."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from workmem_dist.context.material import Line, Material, Neighbour, Note, Value
from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import BULKY_CHARACTERS, bulky_of
from workmem_dist.model.shape import describe
from workmem_dist.model.terms import query_terms, record_terms
from workmem_dist.model.values import as_text, decode, encode
from workmem_dist.retrieval.background import Background
from workmem_dist.retrieval.viewer import StepOutcome, Viewer
from workmem_dist.store.context_reads import NoteCache
from workmem_dist.store.schema.rows import FactRow, NoteRow

MOST_INPUTS = 200
MOST_APPENDS = 200
LONGEST_TURN, TURN_END = 1_000_000, 600
# Bulky values are fetched while their characters, all told, come to less than this for each token of the budget.
CHARACTERS_A_TOKEN = 8
_NAME = re.compile(r"[\w:.-]*\w")


class Request(NamedTuple):
    budget: int
    query: str | None
    pin: Sequence[str]
    exclude: Collection[str]


class Gathering:
    def __init__(self, viewer: Viewer, request: Request, background: Background, notes: NoteCache) -> None:
        self._background = background
        self._known_notes = notes
        self._task = viewer.task
        self._viewer = viewer
        self._request = request
        self._hidden = {*request.pin, *request.exclude}
        self._allowance = request.budget * CHARACTERS_A_TOKEN
        self._named = set(_NAME.findall(f"{request.query or ''} {viewer.spec.instruction[:4000]}"))
        self._withheld: set[str] = set()

    def show(self, refs: Sequence[str]) -> None:
        """Call this with what the context holds."""
        self._viewer.show(ref for ref in refs if ref not in self._withheld)
        self._viewer.show((f"fact:{name}" for name in self._request.pin), asked=True)
        self._viewer.show_constraints(self._state)
        self._viewer.show_fact_names(self._state)
        if any(ref.startswith("digest:") for ref in refs):
            self._viewer.show_digests(self._state)

    async def material(self) -> Material:
        task, request, viewer = self._task, self._request, self._viewer
        step_id, spec = viewer.step_id, viewer.spec
        survey = await task.context_reads.survey(step_id, viewer.serial)
        self._state = state = survey.state
        asked_for = _NAME.findall(request.query or "")[:32]
        parents = [parent for parent in spec.parents if parent not in self._hidden]
        if len(parents) > MOST_INPUTS:
            parents.sort(key=set(asked_for).__contains__, reverse=True)
        inputs = parents[:MOST_INPUTS]
        others = [name for name in survey.finished if name not in self._hidden and name not in (step_id, *spec.parents)]
        # What a step is shown, it relies on. So it is shown other work only if it asks about something.
        others = [name for name in others if not viewer.is_step or request.query or name in self._named]
        found = await task.context_reads.fetch(
            survey,
            facts=[*request.pin, *survey.oldest_facts, *asked_for, *survey.newest_facts, *viewer.staged],
            results=[*request.pin, *inputs, *others],
            steps=[step_id] if step_id else [],
            known=self._known_notes,
        )
        steps = found.steps
        facts = await viewer.facts(dict.fromkeys([*request.pin, *viewer.staged], FactRow()) | found.facts)

        if len(found.facts) >= survey.fact_count:
            viewer.show_that_no_fact_is_left()

        async def outcomes(names: Iterable[str], asked: bool = False) -> dict[str, StepOutcome]:
            return await viewer.outcomes(
                {n: (steps[n], found.results.get(n)) for n in names if n in steps}, asked=asked
            )

        of_pins, of_inputs = await outcomes(request.pin, asked=True), await outcomes(inputs)
        pinned = [value for name in request.pin for value in await self._pinned(name, of_pins.get(name))]
        step_input = None if spec.input == "null" else await self._value("input", f"input:{step_id}", spec.input)
        notes = [await self._note(n, note) for n, note in reversed((await viewer.notes(found.notes, steps)).items())]
        goal = await task.values.load(survey.goal)
        recalled = await self._background.recalled(state, goal)
        error = steps[step_id].error if step_id else None
        return Material(
            goal=goal,
            constraints=survey.constraints | dict(viewer.staged_constraints),
            step_id=step_id,
            instruction=spec.instruction,
            input=step_input,
            pinned=pinned,
            query=request.query,
            results=[await self._value(n, f"result:{n}", each.result) for n, each in of_inputs.items() if each.result],
            failures=[
                Line(name, f"error:{name}", each.error)
                for name, each in of_inputs.items()
                if each.error and each.status != "succeeded"
            ],
            error=Line("error", f"error:{step_id}", error) if error else None,
            feedback=await self._feedback(survey.feedback),
            facts=await self._facts(facts),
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
                _as_stored(name, f"result:{name}", each.result)
                for name, each in (await outcomes(others)).items()
                if each.result and self._bears(f"{name} {each.result}", name)
            ],
            digests=[
                Line(f"{digest.steps} steps", f"digest:{digest.number}", digest.text)
                for digest in survey.digests
                if not (state.stale_digests or viewer.serial) and self._bears(digest.text)
            ],
            unfetched={
                ref: count
                for ref, count in [
                    ("facts", survey.fact_count - len(found.facts)),
                    ("notes", survey.note_count - len(found.notes)),
                    ("inputs", len(parents) - MOST_INPUTS),
                ]
                if count > 0
            },
        )

    def _bears(self, text: str, name: str = "") -> bool:
        asked = query_terms(self._request.query or "")
        return (
            not self._viewer.is_step
            or name in self._named
            or not set(asked).isdisjoint(record_terms("", encode(text[:4000]), None))
        )

    async def _pinned(self, name: str, outcome: StepOutcome | None) -> list[Value]:
        values = []
        if json := await self._viewer.fact_json(name):
            values.append(Value(name, f"fact:{name}", json))
        if outcome and outcome.result:
            values.append(Value(name, f"result:{name}", await self._task.values.unpack(outcome.result)))
        if not values:
            self._viewer.show([f"fact:{name}", f"result:{name}"])
            raise NotFound(f"cannot pin {name!r}: task {self._task.id!r} has no such fact or result")
        return values

    async def _feedback(self, numbers: Sequence[int]) -> list[Line]:
        """What the step gave last time, and why it was sent back."""
        if not numbers:
            return []
        step_id, lines = str(self._viewer.step_id), []
        if result := (await self._viewer.outcomes_of([step_id], asked=True))[step_id].result:
            last = await self._value(step_id, f"result:{step_id}", result)
            lines.append(Line("your last result", last.ref, as_text(last.json) if last.json else last.preview))
        for number, row in (await self._task.notes.get(numbers)).items():
            note = await self._note(number, row)
            lines.append(Line(f"from {note.name or 'an operator'}", note.ref, note.text))
        return lines

    async def _facts(self, facts: Mapping[str, FactRow]) -> list[Value]:
        staged, values = self._viewer.staged, []
        for key, fact in sorted(facts.items(), key=lambda item: (item[0] in staged, item[1].last, item[0])):
            ref = f"fact:{key}"
            if key in self._hidden or (fact.kind == "unset" and key not in staged):
                continue
            if self._is_running_total(key, fact):
                self._withheld.add(ref)
                values.append(Value(key, ref, None, "steps add to it"))
            elif key in staged:
                if json := await self._viewer.fact_json(key):
                    whole = self._affords(len(json))
                    values.append(Value(key, ref, json if whole else None, "" if whole else describe(json)))
            elif not fact.has_appends:
                values.append(await self._value(key, ref, fact.stored))
            elif fact.appends <= MOST_APPENDS and self._affords(fact.size):
                values.append(Value(key, ref, await self._viewer.fact_json(key)))
            else:
                values.append(
                    Value(key, ref, None, f"a list of about {fact.size:,} bytes, from {fact.appends:,} appends")
                )
        return values

    def _is_running_total(self, key: str, fact: FactRow) -> bool:
        """Its value is shown only when it is wanted, or else a correction of any one step would redo all later ones."""
        if not self._viewer.is_step or key in self._named:
            return False
        if staged := self._viewer.staged.get(key):
            return not staged.assigned
        return fact.accumulates and fact.author is not None and fact.author not in self._viewer.spec.parents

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
