"""From a ref to the whole text that it names. A ref without a colon names a list of refs."""

import re
from collections.abc import Awaitable, Callable, Iterable

from workmem_dist.errors import NotFound
from workmem_dist.model.bulky import glimpse
from workmem_dist.model.values import as_text, encode
from workmem_dist.retrieval.background import Background
from workmem_dist.retrieval.inputs import Viewer
from workmem_dist.store.namespace import pages
from workmem_dist.store.tasks import TaskStore

GLIMPSE = 80


class Refs:
    def __init__(self, task: TaskStore, viewer: Viewer, background: Background) -> None:
        self._background = background
        self._task = task
        self._viewer = viewer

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
        if key in self._viewer.facts:
            return (staged := self._viewer.facts[key]) and as_text(staged)
        fact = (await self._viewer.view({key: await self._task.facts.get(key)}))[key]
        return (json := await self._task.facts.json(key, fact)) and as_text(json)

    async def _result(self, step_id: str) -> str | None:
        return await self._text((await self._task.steps.results([step_id])).get(step_id))

    async def _earlier(self, step_id: str) -> str | None:
        """The results that redos replaced, oldest first, as a JSON list."""
        if not (step := await self._task.steps.one(step_id)):
            return None
        earlier = [
            await self._task.values.unpack(old) for old in await self._task.steps.replaced_results(step_id, step)
        ]
        return f"[{','.join(earlier)}]"

    async def _input(self, step_id: str) -> str | None:
        spec = (await self._task.steps.specs([step_id])).get(step_id)
        return await self._text(spec.input if spec else None)

    async def _instruction(self, step_id: str) -> str | None:
        spec = (await self._task.steps.specs([step_id])).get(step_id)
        return spec.instruction if spec else None

    async def _error(self, step_id: str) -> str | None:
        step = await self._task.steps.one(step_id)
        return step.error if step else None

    async def _note(self, number: str) -> str | None:
        notes = await self._task.notes.get(_numbered(number))
        return await self._text(next((note.text for note in notes.values()), None))

    async def _args(self, number: str) -> str | None:
        notes = await self._task.notes.get(_numbered(number))
        return await self._text(next((note.args for note in notes.values()), None))

    async def _digest(self, number: str) -> str | None:
        if not (digests := await self._task.digests.get(_numbered(number))):
            return None
        (digest,) = digests
        warning = ["Some of these steps are being redone."] * bool((await self._task.state()).stale_digests)
        return "\n".join([*warning, digest.text, *digest.members])

    async def _turn(self, number: str) -> str | None:
        turns = await self._background.turns(await self._task.state(), every=True)
        return next((turn.text for turn in turns if turn.ref == f"turn:{number}"), None)

    async def _recalled(self, number: str) -> str | None:
        state, goal = await self._task.header()
        records = await self._background.recalled(state, await self._task.values.load(goal))
        return next((record.text for record in records if record.ref == f"recalled:{number}"), None)

    async def _session(self) -> list[str]:
        turns = await self._background.turns(await self._task.state(), every=True)
        return [f"{turn.ref} {turn.label} {_glimpse(encode(turn.text[:GLIMPSE]))}" for turn in turns]

    async def _facts(self) -> list[str]:
        facts = await self._task.facts.all()
        stored = {key: "a list" if fact.has_appends else fact.stored for key, fact in facts.items()}
        return [
            f"fact:{key} {_glimpse(value)}"
            for key, value in sorted((stored | dict(self._viewer.facts)).items())
            if value and (key in self._viewer.facts or facts[key].kind != "unset")
        ]

    async def _notes(self) -> list[str]:
        lines = []
        for page in pages(range(1, (await self._task.state()).notes + 1), 200):
            for number, note in (await self._task.notes.get(page)).items():
                if self._viewer.step_id is None or note.step in (None, self._viewer.step_id):
                    call = f" {note.name}({_glimpse(note.args or '')}) args:{number}" if note.name else ""
                    lines.append(f"note:{number} {note.kind}{call} {_glimpse(note.text)}")
        return lines

    async def _inputs(self) -> list[str]:
        return await self._steps(self._viewer.spec.parents)

    async def _plan(self) -> list[str]:
        return await self._steps(await self._task.steps.all())

    async def _index(self) -> list[str]:
        return [*await self._facts(), *await self._plan(), *await self._notes(), *await self._session()]

    async def _steps(self, ids: Iterable[str]) -> list[str]:
        lines = []
        for page in pages(list(ids), 200):
            for step_id, (step, result) in (await self._task.steps.with_results(page)).items():
                if result:
                    lines.append(f"result:{step_id} {_glimpse(result)}")
                else:
                    lines.append(f"{'error' if step.error else 'instruction'}:{step_id} ({step.status})")
        return lines

    async def _text(self, stored: str | None) -> str | None:
        return None if stored is None else as_text(await self._task.values.unpack(stored))


def _numbered(name: str) -> list[int]:
    return [int(name)] if re.fullmatch("[1-9][0-9]{0,17}", name) else []


def _glimpse(stored: str) -> str:
    return glimpse(stored, GLIMPSE)
