"""Reads of one task, and its bulky values. Every read is bounded or goes in pages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.plan import Step
from workmem_dist.model.stored import FactRow, NoteRow, SpecRow, StepRow, TaskRow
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
            (values,) = await self.read(("HMGET", name, *page))
            found |= {field: value for field, value in zip(page, values, strict=True) if value is not None}
        return found

    async def hashes(self, *names: str) -> tuple[TaskRow, list[dict[str, str]]]:
        """The task's state and whole hashes: as of one moment if each fits a page."""
        state, *firsts = await self.read(
            ("HGET", "task", "state"), *(("HSCAN", name, 0, "COUNT", PAGE) for name in names)
        )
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
        found: list[str] = []
        while True:
            after = f"({found[-1]}" if found else f"[{start}\t"
            (page,) = await self.read(("ZRANGE", "links", after, f"({start}\n", "BYLEX", "LIMIT", 0, PAGE))
            found += page
            if len(page) < PAGE:
                return [link[len(start) + 1 :] for link in found]

    async def state(self) -> TaskRow:
        return parse_task((await self.read(("HGET", "task", "state")))[0])

    async def steps(self, ids: Iterable[str]) -> dict[str, StepRow]:
        return {step: parse_step(row) for step, row in (await self.fields("steps", ids)).items()}

    async def specs(self, ids: Iterable[str]) -> dict[str, SpecRow]:
        return {step: parse_spec(await self.unpack(row)) for step, row in (await self.fields("specs", ids)).items()}

    async def fact(self, key: str) -> FactRow:
        return FactRow.parse((await self.read(("HGET", "facts", key)))[0])

    async def fact_json(self, key: str, fact: FactRow) -> str:
        """The JSON of a fact that is set, with whatever was appended to it."""
        base = await self.unpack(fact.stored)
        if fact.kind != "list" or fact.version == fact.base:
            return base
        entries = await self.fields(
            "history", (f"{key}\t{version}" for version in range(fact.base + 1, fact.version + 1))
        )
        return join_lists([base, *[await self.unpack(entry.split("\t", 2)[2]) for entry in entries.values()]])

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

    async def upload(self, chunks: Mapping[str, str]) -> None:
        """Chunks stay unseen until a write that names them lands, which also reports a task that is gone."""
        for field, chunk in chunks.items():
            if not await self.run("blob", chunk, field=field):
                return


def step_of(step_id: str, spec: SpecRow, input: Any) -> Step:
    return Step(step_id, **msgspec.structs.asdict(spec) | {"input": input})


def join_lists(lists: Iterable[str]) -> str:
    return "[" + ",".join(items[1:-1] for items in lists if items != "[]") + "]"


def pages(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
