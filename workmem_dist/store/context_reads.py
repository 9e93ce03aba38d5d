"""The two round trips that fetch what a context may draw on: a bounded amount, whatever the size of the task."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.digests import Digest
from workmem_dist.model.records import Event
from workmem_dist.store.constraints import Constraints
from workmem_dist.store.digests import parse_index
from workmem_dist.store.events import TaskEvents, parse_event
from workmem_dist.store.facts import parse_facts
from workmem_dist.store.namespace import PAGE
from workmem_dist.store.notes import parse_note
from workmem_dist.store.schema.keys import Field, Index, Key
from workmem_dist.store.schema.rows import FactRow, NoteRow, StepRow, TaskRow
from workmem_dist.store.states import parse_task
from workmem_dist.store.steps import parse_spec, parse_step
from workmem_dist.store.task_io import VALUES_A_CALL, TaskIO, links_under

FACTS_AT_EACH_END = 100
MOST_NOTES = 400
MOST_OTHERS = 16
MOST_NEIGHBOURS = 5
MOST_FEEDBACK = 5
MOST_SHARED = 20


# The notes of a view's last context. Notes never change, so a tool loop fetches each once.
NoteCache = dict[str, NoteRow]


class Survey(NamedTuple):
    """What there is. `near` has the steps that wait for this one; for the task's view, those that are ready."""

    state: TaskRow
    goal: str
    constraints: dict[str, bool]
    digests: list[Digest]
    fact_count: int
    oldest_facts: list[str]
    newest_facts: list[str]
    finished: list[str]
    near: list[str]
    feedback: list[int]
    notes: dict[int, str]  # by number, what tells the note from another of that number which Redis has lost
    note_count: int
    shared: list[int]  # the latest shared notes


class Fetched(NamedTuple):
    facts: dict[str, FactRow]
    results: dict[str, str]
    steps: dict[str, StepRow]
    instructions: dict[str, str]
    notes: dict[int, NoteRow]


class ContextReads:
    def __init__(self, io: TaskIO, constraints: Constraints) -> None:
        self._io = io
        self._constraints = constraints

    async def survey(self, step_id: str | None, serial: int) -> Survey:
        """A redo gives its `serial`."""
        owners = ["", step_id] if step_id else [""]
        near = (
            links_under(Index.pending, step_id, limit=MOST_NEIGHBOURS)
            if step_id
            else ("ZRANGE", Key.ready, 0, MOST_NEIGHBOURS - 1)
        )
        (
            (row, goal),
            rules,
            digests,
            fact_count,
            oldest,
            newest,
            finished,
            neighbours,
            feedback,
            shared,
            *notes,
        ) = await self._io.read(
            ("HMGET", Key.task, Field.state, Field.goal),
            ("HSCAN", Key.constraints, 0, "COUNT", VALUES_A_CALL),
            ("HGET", Key.digests, Field.digest_index),
            ("ZCARD", Key.fact_order),
            ("ZRANGE", Key.fact_order, 0, FACTS_AT_EACH_END - 1),
            ("ZRANGE", Key.fact_order, -FACTS_AT_EACH_END, -1),
            ("ZRANGE", Key.uncompacted, -MOST_OTHERS, -1),
            near,
            links_under(Index.feedback, step_id or "", limit=MOST_FEEDBACK, backwards=True),
            links_under(Index.shared, "", limit=MOST_SHARED, backwards=True),
            *(links_under(Index.note, owner, limit=MOST_NOTES, backwards=True) for owner in owners),
            *(("ZLEXCOUNT", Key.links, f"[{Index.note}\t{owner}\t", f"({Index.note}\t{owner}\n") for owner in owners),
        )
        return Survey(
            parse_task(row),
            goal,
            await self._constraints.of_rows(await self._io.rest_of(Key.constraints, rules), serial),
            parse_index(digests),
            fact_count,
            oldest,
            newest,
            finished,
            [member.rpartition("\t")[2] for member in neighbours],
            sorted(map(_number_in, feedback)),
            dict(sorted((_number_in(link), link) for page in notes[: len(owners)] for link in page)),
            sum(notes[len(owners) :]),
            sorted(map(_number_in, shared)),
        )

    async def fetch(
        self, survey: Survey, facts: Iterable[str], results: Sequence[str], steps: Sequence[str], known: NoteCache
    ) -> Fetched:
        """These, and the survey's notes and near steps."""
        had = dict(known)
        found = await self._io.fields_of(
            {
                Key.facts: facts,
                Key.steps: [*steps, *results, *survey.near],  # First, so that no result is older than its row.
                Key.results: results,
                Key.specs: survey.near,
                Key.notes: [str(number) for number, link in survey.notes.items() if link not in had],
            }
        )
        notes = {n: had.get(link) or parse_note(found[Key.notes][str(n)]) for n, link in survey.notes.items()}
        known.clear()
        known |= {survey.notes[number]: note for number, note in notes.items()}
        return Fetched(
            parse_facts(found[Key.facts]),
            found[Key.results],
            {name: parse_step(row) for name, row in found[Key.steps].items()},
            _instructions(found[Key.specs]),
            notes,
        )

    async def events_since(self, cursor: str | None) -> tuple[list[Event] | None, str | None]:
        """The events after one, and the id of the last. None for them if that one is unknown, or Redis has lost it."""
        events: list[Event] = []
        while cursor:
            (entries,) = await self._io.read(("XRANGE", Key.events, cursor, "+", "COUNT", PAGE))
            if not entries or entries[0][0] != cursor:
                break
            events += [parse_event(at, at, fields, self._io.id) for at, fields in entries[1:]]
            cursor = entries[-1][0]
            if len(entries) < PAGE:
                return events, cursor
        return None, await TaskEvents(self._io).last_id()

    async def instructions(self, steps: Iterable[str]) -> dict[str, str]:
        return _instructions(await self._io.fields(Key.specs, steps))

    def result_pages(self) -> AsyncIterator[dict[str, str]]:
        return self._io.scan(Key.results)

    async def facts(self, keys: Iterable[str]) -> dict[str, FactRow]:
        """With an empty row for each that is not there."""
        rows = dict.fromkeys(keys, FactRow())
        return rows | parse_facts(await self._io.fields(Key.facts, rows))


def _instructions(specs: dict[str, str]) -> dict[str, str]:
    return {name: "" if bulky_of(row) else parse_spec(row).instruction for name, row in specs.items()}


def _number_in(link: str) -> int:
    return int(link.split("\t")[2])
