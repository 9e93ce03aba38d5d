"""From a ref to the whole text that it names. A ref without a colon names a list of refs."""

from collections.abc import Awaitable, Callable, Iterable

import msgspec

from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import glimpse
from workmem_dist.model.stored import Digest, FactRow
from workmem_dist.model.values import as_text, encode
from workmem_dist.retrieval.background import Background
from workmem_dist.retrieval.inputs import Standpoint
from workmem_dist.store.task_store import TaskStore, pages, parse_note, parse_step, parse_task

GLIMPSE = 80


class Refs:
    def __init__(self, task: TaskStore, standpoint: Standpoint, background: Background) -> None:
        self._background = background
        self._task = task
        self._standpoint = standpoint

    async def text_of(self, ref: str) -> str:
        kind, colon, name = ref.partition(":")
        items: dict[str, Callable[[str], Awaitable[str | None]]] = {
            "fact": self._fact,
            "result": self._result,
            "earlier": self._earlier,
            "input": self._input,
            "instruction": self._instruction,
            "error": self._error,
            "note": self._note,
            "args": self._args,
            "digest": self._digest,
            "turn": self._turn,
            "recalled": self._recalled,
        }
        lists = {
            "facts": self._facts,
            "notes": self._notes,
            "inputs": self._inputs,
            "plan": self._plan,
            "session": self._session,
            "index": self._index,
        }
        if not colon and kind in lists:
            return "\n".join(await lists[kind]())
        if kind in items and (text := await items[kind](name)) is not None:
            return text
        raise NotFound(f"task {self._task.id!r} has nothing at ref {ref!r:.300}; the ref 'index' lists what it has")

    async def _fact(self, key: str) -> str | None:
        if key in self._standpoint.facts:
            return (staged := self._standpoint.facts[key]) and as_text(staged)
        fact = await self._standpoint.view(key, await self._task.fact(key))
        return None if fact.kind == "unset" else as_text(await self._task.fact_json(key, fact))

    async def _result(self, step_id: str) -> str | None:
        return await self._text(await self._field("results", step_id))

    async def _earlier(self, step_id: str) -> str | None:
        """The results that redos replaced, oldest first, as a JSON list."""
        if not (row := await self._field("steps", step_id)):
            return None
        earlier = [await self._task.unpack(old) for old in await self._task.replaced_results(step_id, parse_step(row))]
        return f"[{','.join(earlier)}]"

    async def _input(self, step_id: str) -> str | None:
        spec = (await self._task.specs([step_id])).get(step_id)
        return await self._text(spec.input if spec else None)

    async def _instruction(self, step_id: str) -> str | None:
        spec = (await self._task.specs([step_id])).get(step_id)
        return spec.instruction if spec else None

    async def _error(self, step_id: str) -> str | None:
        row = await self._field("steps", step_id)
        return row and parse_step(row).error

    async def _note(self, number: str) -> str | None:
        row = await self._field("notes", number)
        return await self._text(row and parse_note(row).text)

    async def _args(self, number: str) -> str | None:
        row = await self._field("notes", number)
        return await self._text(row and parse_note(row).args)

    async def _digest(self, number: str) -> str | None:
        if not (number.isdigit() and (row := await self._field("digests", number))):
            return None
        digest = msgspec.json.decode(row, type=Digest)
        warning = ["Some of these steps are being redone."] * bool((await self._task.state()).stale_digests)
        return "\n".join([*warning, digest.text, *digest.members])

    async def _turn(self, number: str) -> str | None:
        turns = await self._background.turns(await self._task.state(), every=True)
        return next((turn.text for turn in turns if turn.ref == f"turn:{number}"), None)

    async def _recalled(self, number: str) -> str | None:
        ((row, goal),) = await self._task.read(("HMGET", "task", "state", "goal"))
        records = await self._background.recalled(parse_task(row), await self._task.value(goal))
        return next((record.text for record in records if record.ref == f"recalled:{number}"), None)

    async def _session(self) -> list[str]:
        turns = await self._background.turns(await self._task.state(), every=True)
        return [f"{turn.ref} {turn.label} {_glimpse(encode(turn.text[:GLIMPSE]))}" for turn in turns]

    async def _facts(self) -> list[str]:
        _, (rows,) = await self._task.hashes("facts")
        facts = {key: FactRow.parse(row) for key, row in rows.items()}
        stored = {key: "a list" if fact.has_appends else fact.stored for key, fact in facts.items()}
        return [
            f"fact:{key} {_glimpse(value)}"
            for key, value in sorted((stored | dict(self._standpoint.facts)).items())
            if value and (key in self._standpoint.facts or facts[key].kind != "unset")
        ]

    async def _notes(self) -> list[str]:
        lines = []
        for page in pages(range(1, (await self._task.state()).notes + 1), 200):
            for number, row in (await self._task.fields("notes", map(str, page))).items():
                note = parse_note(row)
                if self._standpoint.step_id is None or note.step in (None, self._standpoint.step_id):
                    call = f" {note.name}({_glimpse(note.args or '')}) args:{number}" if note.name else ""
                    lines.append(f"note:{number} {note.kind}{call} {_glimpse(note.text)}")
        return lines

    async def _inputs(self) -> list[str]:
        return await self._steps(self._standpoint.spec.parents)

    async def _plan(self) -> list[str]:
        _, (rows,) = await self._task.hashes("steps")
        return await self._steps(sorted(rows, key=lambda step_id: parse_step(rows[step_id]).place))

    async def _index(self) -> list[str]:
        return [*await self._facts(), *await self._plan(), *await self._notes(), *await self._session()]

    async def _steps(self, ids: Iterable[str]) -> list[str]:
        lines = []
        for page in pages(list(ids), 200):
            found = await self._task.fields_of(steps=page, results=page)
            for step_id, row in found["steps"].items():
                step = parse_step(row)
                if result := found["results"].get(step_id):
                    lines.append(f"result:{step_id} {_glimpse(result)}")
                else:
                    lines.append(f"{'error' if step.error else 'instruction'}:{step_id} ({step.status})")
        return lines

    async def _field(self, name: str, field: str) -> str | None:
        return (await self._task.fields(name, [field])).get(field)

    async def _text(self, stored: str | None) -> str | None:
        return None if stored is None else as_text(await self._task.unpack(stored))


def _glimpse(stored: str) -> str:
    return glimpse(stored, GLIMPSE)
