"""Steps that an attempt starts and waits for. They are added with the report that parks it."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workmem_dist.errors import InvalidPlan, InvalidValue, PermanentError
from workmem_dist.model.bulky import Chunks
from workmem_dist.model.names import MAX_NAME
from workmem_dist.model.plan import MAX_STEPS, Step, check_plan
from workmem_dist.model.records import ENDED, Outcome
from workmem_dist.store import plan_rows
from workmem_dist.store.advance import Grant
from workmem_dist.store.schema.constants import NEVER
from workmem_dist.store.schema.requests import Edit, Page
from workmem_dist.store.schema.rows import JournalEntry, SpecRow, StepRow, Wait
from workmem_dist.store.spawn_rows import SpawnChange, add_spawns
from workmem_dist.store.task_io import lost
from workmem_dist.store.tasks import TaskStore
from workmem_dist.transaction.facts import StagedFacts
from workmem_dist.transaction.journal import Journal, digest
from workmem_dist.transaction.memos import Memos

MAX_CHILDREN, MAX_DEPTH, MOST_REPLACEMENTS = 10_000, 16, 3
RECENT_ROUNDS = 12  # Some rounds end before they come to the spawn.
LONGEST_BRIEFING = 20  # notes


class _Spawn(NamedTuple):
    """`specs` are by the ids that the caller gave."""

    specs: dict[str, SpecRow]
    first: bool
    digest: str
    replaced: int


class Children:
    def __init__(
        self, task: TaskStore, grant: Grant, spec: SpecRow, journal: Journal, facts: StagedFacts, memos: Memos
    ) -> None:
        self.unsent: dict[str, _Spawn] = {}
        self.shown: list[str] = []  # The children whose ends the step's contexts show.
        self.briefing = list(spec.briefing)  # The notes that this step and those above it have shared.
        self._task, self._id, self._journal, self._facts = task, grant.step, journal, facts
        self._memos, self._serial = memos, grant.serial
        self._ancestors = (*spec.ancestors, grant.step)
        self._chunks: Chunks = {}
        self._taken: set[str] = set()

    async def spawn(self, steps: Iterable[Step], until: str) -> Outcome:
        specs = plan_rows.specs_of(self._checked(steps, until), self._chunks)
        key, content = self._journal.next_key("spawn"), digest(msgspec.json.encode([specs, until]).decode())
        if not specs:
            return Outcome("succeeded" if until == "all" else "failed", {}, {}, {})
        with self._journal.working():  # Spawns that are made side by side start together.
            key = await self._take_key(key, content)
            entry = await self._journal.entry("children", key)
            if not entry or entry.digest != content:
                if entry:
                    await self._check_settles(key, entry)
                await self._check_room(len(specs))
                self.unsent[key] = _Spawn(specs, until == "first", content, entry.replaced + 1 if entry else 0)
                entry = None
        if not entry or not entry.value:
            await self._journal.park(Wait("children", key), "waits for its children")
        return await self._outcome(key, specs, entry, until)

    async def edit(self, chunks: Chunks) -> tuple[Edit, Page]:
        """What starts the unsent spawns. Children that an earlier run started in the same form are kept."""
        state, steps = await self._task.settled_state(), self._task.steps
        if not (own := await steps.one(self._id)):
            raise lost(self._task.id, self._id)
        specs, rows, changes = dict[str, SpecRow](), dict[str, StepRow](), []
        inherited = await self._inherited()
        for key, spawn in self.unsent.items():
            ids, existing = await self._ids(key, spawn.specs, specs)
            rows |= existing
            for name, spec in spawn.specs.items():
                after = tuple(map(ids.__getitem__, spec.after))
                specs[ids[name]] = replace(spec, after=after, siblings=spec.after, **inherited)
            # A winner that stands goes first, so that the losers stay cancelled.
            children = sorted(ids.values(), key=lambda id: id not in rows or rows[id].status != "succeeded")
            dropped = [id for id in await steps.spawned_by(self._id, key) if id not in existing]
            again = own.keeps_notes and not spawn.replaced
            changes.append(
                SpawnChange(key, spawn.digest, spawn.first, spawn.replaced, again, children, [*existing], dropped)
            )
        stored = await steps.specs(rows)
        fresh = {id: spec for id, spec in specs.items() if id not in rows}
        has_news = own.changed_from is not None and own.changed_from < (own.serial or NEVER)
        same = {id for id in rows if _is_same(specs[id], stored[id], has_news)}
        changed = {id: specs[id] for id, row in rows.items() if id not in same or row.dropped}
        places = {id: rows[id].place for id in changed}
        chunks |= self._chunks
        change = plan_rows.PlanChange(None, False, fresh, changed, places, stored, {}, [])
        edit, page = plan_rows.edit_of(change, state, chunks)
        add_spawns(page, self._id, own.round, changes)
        return edit, page

    async def _take_key(self, in_order: str, content: str) -> str:
        """Spawns that are made side by side may come in another order in each run, so each looks for its own steps."""
        earlier = await self._journal.entries_like("children", in_order)
        same = sorted((key for key, each in earlier.items() if each.digest == content), key=lambda key: key != in_order)
        rest = (f"{in_order.rpartition(':')[0]}:{number}" for number in itertools.count(1))
        key = next(key for key in itertools.chain(same, [in_order], rest) if key not in self._taken)
        self._taken.add(key)
        return key

    async def _inherited(self) -> dict[str, Any]:
        notes = await self._task.notes.get(self.briefing[-LONGEST_BRIEFING:])
        latest = sorted({note.key or number: number for number, note in notes.items()}.values())
        said = sorted((notes[number].text, notes[number].args or "") for number in latest)
        mark = digest(msgspec.json.encode(said).decode()) if said else ""
        return {"ancestors": self._ancestors, "briefing": tuple(latest), "briefing_digest": mark}

    def _checked(self, steps: Iterable[Step], until: str) -> list[Step]:
        if until not in ("all", "first"):
            raise InvalidValue(f"until must be 'all' or 'first', not {until!r:.60}")
        if len(self._ancestors) > MAX_DEPTH:
            raise InvalidPlan(
                f"step {self._id!r} is at the limit of {MAX_DEPTH} levels of children, so it cannot spawn"
            )
        if isinstance(steps, Iterable) and not isinstance(steps, str | Mapping):
            steps = list(itertools.islice(steps, MAX_CHILDREN + 1))
            if len(steps) > MAX_CHILDREN:
                raise InvalidPlan(f"the spawn has more than the limit of {MAX_CHILDREN:,} children")
        plan = check_plan(steps)
        if until == "first" and (chained := [step.id for step in plan if step.after]):
            raise InvalidPlan(f"step {chained[0]!r} has dependencies, so with until='first' it could never win")
        return plan

    async def _check_settles(self, key: str, earlier: JournalEntry) -> None:
        if earlier.replaced >= MOST_REPLACEMENTS:
            raise PermanentError("spawn is given other steps each time that the handler runs: take them from a memo")
        # To replace children whose writes the step has read begins a new round, and the count above with it.
        own = await self._task.steps.one(self._id)
        if own and own.round >= MOST_REPLACEMENTS:
            rounds = range(own.round)[-RECENT_ROUNDS:]
            entries = [(await self._task.journals.read(self._id, each)).get(("children", key)) for each in rounds]
            if sum(bool(entry and entry.replaced) for entry in entries) >= MOST_REPLACEMENTS:
                raise PermanentError(
                    "spawn is given other steps each time that its children have ended: "
                    "if they are made from a fact that the children write, read that inside a memo"
                )

    async def _check_room(self, count: int) -> None:
        count += sum(len(spawn.specs) for spawn in self.unsent.values())
        if sum((await self._task.state()).counts.values()) + count > MAX_STEPS:
            raise InvalidPlan(f"the task would have more steps than the limit of {MAX_STEPS:,}")

    async def _ids(
        self, key: str, names: Iterable[str], taken: Iterable[str] = ()
    ) -> tuple[dict[str, str], dict[str, StepRow]]:
        """Each child's id in the task, and the rows of those that this spawn has made before."""
        choices = {}
        for name in names:
            plain, mark = f"{self._id}/{name}", digest(f"{self._id}\n{key}\n{name}")[:10]
            choices[name] = [plain] * (len(plain) <= MAX_NAME) + [f"{plain[: MAX_NAME - 11]}~{mark}"]
        rows = await self._task.steps.get(id for ids in choices.values() for id in ids)
        own = {
            id: row for id, row in rows.items() if row.spawned and (row.spawned.by, row.spawned.key) == (self._id, key)
        }
        used, chosen = {*rows, *taken}, {}
        for name, ids in choices.items():
            if not (usable := [id for id in ids if id in own] or [id for id in ids if id not in used]):
                raise InvalidPlan(f"duplicate step id {ids[-1]!r}: the task already has that step")
            chosen[name] = usable[0]
        return chosen, {id: own[id] for id in chosen.values() if id in own}

    async def _go_past(self, rows: Mapping[str, StepRow]) -> None:
        """Keeps the work of these children and of theirs from counting against what the step saw before them."""
        facts, steps = self._facts, self._task.steps
        facts.read_set.seal()
        self._memos.keep_those_used()
        while rows and (facts.existing is not None or any(facts.sightings())):
            for page in await self._task.facts.written_by({id: row.write_pages for id, row in rows.items()}):
                facts.accept(page)
            rows = await steps.get(await steps.children_of([id for id, row in rows.items() if row.has_children]))

    async def _outcome(self, key: str, specs: Mapping[str, SpecRow], entry: JournalEntry, until: str) -> Outcome:
        ids, _ = await self._ids(key, specs)
        found = await self._task.steps.with_results([*ids.values()])
        if any(found[id][0].status not in ENDED for id in ([entry.winner] if entry.winner else found)):
            await self._journal.park(None, "waits for a child that is being redone")
        if self._serial and (own := await self._task.steps.one(self._id)) and own.serial != self._serial:
            await self._journal.park(None, "will run again, to see the children that ended while it ran")
        await self._go_past({id: row for id, (row, _) in found.items()})
        results, errors, has_failed = {}, {}, False
        for name, id in ids.items():
            row, result = found[id]
            if row.status == "succeeded" and result and entry.winner in (None, id):
                results[name] = await self._task.values.load(result)
            elif entry.winner and row.status not in ("failed", "cancelled"):
                errors[name] = f"cancelled: step {entry.winner!r} was first"
            elif row.skipped_for != "when":
                errors[name] = row.error or row.status
                has_failed |= row.status == "failed" and not row.allow_failure
        self.shown += (
            [entry.winner] if entry.winner else [ids[name] for name in ids if name in results or name in errors]
        )
        return Outcome(
            "succeeded" if (results if until == "first" else not has_failed) else "failed", results, {}, errors
        )


def _is_same(new: SpecRow, old: SpecRow, has_news: bool) -> bool:
    """The same notes have other numbers in each run, and without news, other words say the same."""
    mark = new.briefing_digest if has_news else old.briefing_digest
    return replace(new, briefing=old.briefing, briefing_digest=mark) == old
