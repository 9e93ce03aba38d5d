"""Reads of one task, and its bulky values. Every read is bounded or goes in pages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from workmem_dist.model.bulky import bulky_of, pack
from workmem_dist.model.plan import Step
from workmem_dist.model.stored import Entry, FactRow, NoteRow, SpecRow, StepRow, TaskRow
from workmem_dist.model.values import decode
from workmem_dist.store.keys import TaskKeys
from workmem_dist.store.namespace import PAGE, Namespace, gone, pairs

T = TypeVar("T")
Read = tuple[Any, ...]

parse_task = msgspec.json.Decoder(TaskRow).decode
parse_step = msgspec.json.Decoder(StepRow).decode
parse_spec = msgspec.json.Decoder(SpecRow).decode
parse_note = msgspec.json.Decoder(NoteRow).decode


class TaskStore:
    def __init__(self, namespace: Namespace, keys: TaskKeys) -> None:
        self.namespace = namespace
        self.keys = keys
        self.id = keys.id
        self._last_bulky = ("", "")
        self.last_notes: dict[int, NoteRow] = {}  # Notes never change, so a tool loop fetches each once.

    async def write(self, script: str, **args: Any) -> dict[str, Any]:
        return await self.namespace.write(script, self.keys, **args)

    async def run(self, script: str, *payloads: str, **args: Any) -> Any:
        """Runs a script that needs no receipt."""
        return await self.namespace.run(script, self.keys.partition, [self.keys], args, *payloads)

    async def finish_jobs(self, reply: Mapping[str, Any]) -> None:
        """Works off the cascade that a write began. If this process dies, any worker or coordinator goes on."""
        while reply.get("pending"):
            reply = msgspec.json.decode(await self.run("tend"))

    async def read(self, *reads: Read) -> list[Any]:
        """Runs commands, each `(command, key name, *arguments)`, as of one moment."""
        names = list(dict.fromkeys(["task", *(read[1] for read in reads)]))
        placed = [(command, names.index(name) + 1, *rest) for command, name, *rest in reads]
        replies = await self.namespace.server.run("read", [self.keys.key(name) for name in names], placed)
        if replies is None:
            raise gone(self.id)
        return list(replies)

    async def fields(self, name: str, fields: Iterable[str]) -> dict[str, str]:
        """Those of the fields that a hash has, in the order asked for."""
        found: dict[str, str] = {}
        for page in pages(list(fields), PAGE):
            found |= (await self.fields_of(**{name: page}))[name]
        return found

    async def fields_of(self, **wanted: Iterable[str]) -> dict[str, dict[str, str]]:
        """The same for a bounded number of fields in each of several hashes, as of one moment."""
        asked = {name: unique for name, fields in wanted.items() if (unique := list(dict.fromkeys(fields)))}
        replies = await self.read(*(("HMGET", name, *fields) for name, fields in asked.items())) if asked else []
        return {name: {} for name in wanted} | {
            name: {field: value for field, value in zip(fields, values, strict=True) if value is not None}
            for (name, fields), values in zip(asked.items(), replies, strict=True)
        }

    async def hashes(self, *names: str, if_ended: bool = False) -> tuple[TaskRow, list[dict[str, str]]]:
        """The task's state and whole hashes: as of one moment if each fits a page.

        With `if_ended`, the hashes of a task that has not ended are left empty.
        """
        state, *firsts = await self.read(
            ("HGET", "task", "state"), *(("HSCAN", name, 0, "COUNT", PAGE) for name in names)
        )
        if if_ended and not parse_task(state).ended_at:
            return parse_task(state), [{} for _ in names]
        found = [
            pairs(page) | await self.namespace.scan("HSCAN", self.keys.key(name), cursor)
            for name, (cursor, page) in zip(names, firsts, strict=True)
        ]
        if any(cursor != "0" for cursor, _ in firsts):
            await self.state()  # A scan of a deleted task ends early without saying so.
        return parse_task(state), found

    async def links(self, *prefix: str) -> list[str]:
        """The rest of each link that starts with these names."""
        start = "\t".join(prefix)
        return [link[len(start) + 1 :] for link in await self._between("links", f"[{start}\t", f"({start}\n")]

    async def history(self, key: str, first: int = 0, last: int = 10**12 - 1) -> list[Entry]:
        """A fact's writes from one slot to another."""
        found = await self._between("history", f"[{key}\t{first:012}", f"({key}\t{last:012}\n")
        return [Entry.parse(member[len(key) + 1 :]) for member in found]

    async def _between(self, name: str, start: str, end: str) -> list[str]:
        found: list[str] = []
        while True:
            (page,) = await self.read(
                ("ZRANGE", name, f"({found[-1]}" if found else start, end, "BYLEX", "LIMIT", 0, PAGE)
            )
            found += page
            if len(page) < PAGE:
                return found

    async def state(self) -> TaskRow:
        return parse_task((await self.read(("HGET", "task", "state")))[0])

    async def steps(self, ids: Iterable[str]) -> dict[str, StepRow]:
        return {step: parse_step(row) for step, row in (await self.fields("steps", ids)).items()}

    async def specs(self, ids: Iterable[str]) -> dict[str, SpecRow]:
        return {step: parse_spec(await self.unpack(row)) for step, row in (await self.fields("specs", ids)).items()}

    async def replaced_results(self, step_id: str, step: StepRow) -> list[str]:
        """Those that redos replaced, oldest first, in stored form."""
        fields = [f"result\t{step_id}\t{number + 1}" for number in range(step.earlier)]
        return list((await self.fields("ledger", fields)).values())

    async def fact(self, key: str) -> FactRow:
        return FactRow.parse((await self.read(("HGET", "facts", key)))[0])

    async def fact_json(self, key: str, fact: FactRow) -> str:
        """The JSON of a fact that is set, with whatever was appended to it."""
        base = await self.unpack(fact.stored)
        if not fact.has_appends:
            return base
        entries = await self.history(key, fact.base + 1, fact.last)
        return join_lists([base, *[await self.unpack(entry.stored) for entry in entries if entry.op == "append"]])

    async def fact_values(self, rows: Mapping[str, str]) -> dict[str, Any]:
        facts = {key: FactRow.parse(rows[key]) for key in sorted(rows)}
        return {key: decode(await self.fact_json(key, fact)) for key, fact in facts.items() if fact.kind != "unset"}

    async def constraints(self, rows: Mapping[str, str]) -> dict[str, bool]:
        ordered = sorted(rows, key=lambda text: int(rows[text].split()[0]))
        return {await self.value(text): rows[text].endswith("met") for text in ordered}

    async def value(self, stored: str, type: Any = None) -> Any:
        return decode(await self.unpack(stored), type)

    async def unpack(self, stored: str) -> str:
        """The JSON that a stored form stands for."""
        bulky = bulky_of(stored)
        if bulky is None:
            return stored
        sha, text = self._last_bulky
        if sha != bulky.sha:
            key, chunks = self.keys.key("blobs"), []
            for page in pages(bulky.fields, 4):
                chunks += await self.namespace.server.call(key, "HMGET", key, *page)
            if None in chunks:
                raise gone(self.id)
            text = "".join(chunks)
            self._last_bulky = (bulky.sha, text)
        return text

    async def stored(self, encoded: str) -> str:
        """The stored form of some JSON, with any chunks uploaded."""
        chunks: dict[str, str] = {}
        stored = pack(encoded, chunks)
        await self.upload(chunks)
        return stored

    async def upload(self, chunks: Mapping[str, str]) -> None:
        """Chunks stay unseen until a write that names them lands, which also reports a task that is gone."""
        for field, chunk in chunks.items():
            if not await self.run("blob", chunk, field=field):
                return


def links_under(*prefix: str, limit: int, backwards: bool = False) -> Read:
    start = "\t".join(prefix)
    ends = (f"({start}\n", f"[{start}\t", "BYLEX", "REV") if backwards else (f"[{start}\t", f"({start}\n", "BYLEX")
    return ("ZRANGE", "links", *ends, "LIMIT", 0, limit)


def step_of(step_id: str, spec: SpecRow, input: Any) -> Step:
    fields: dict[str, Any] = msgspec.structs.asdict(spec) | {"input": input, "after": spec.parents}
    del fields["joined"], fields["added_by"]
    return Step(step_id, **fields)


def join_lists(lists: Iterable[str]) -> str:
    return "[" + ",".join(items[1:-1] for items in lists if items != "[]") + "]"


def pages(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
