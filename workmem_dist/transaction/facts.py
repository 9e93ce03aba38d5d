"""An attempt's view of the facts: what it has read, and what it will write when it commits."""

from collections.abc import Iterable, Mapping

from workmem_dist.errors import InvalidValue
from workmem_dist.model.bulky import Chunks
from workmem_dist.model.names import check_name
from workmem_dist.store.advance import Grant
from workmem_dist.store.schema.requests import Read, Write
from workmem_dist.store.schema.rows import FactRow
from workmem_dist.store.steps import read_of_result
from workmem_dist.store.tasks import TaskStore
from workmem_dist.transaction.staged_fact import StagedFact

# The rest of the task waits while a commit lands.
MAX_FACTS_A_STEP = 20_000


class StagedFacts:
    def __init__(self, task: TaskStore, grant: Grant) -> None:
        self._task = task
        self._grant = grant
        self._facts: dict[str, StagedFact] = {}
        # The earliest version at which each slot of each fact was read.
        self._reads: dict[tuple[str, int], int] = {}
        # For a redo, the slots of the writes that it replaces.
        self._own: dict[str, int] = {}

    def __getitem__(self, key: str) -> StagedFact:
        key = check_name(key, "fact key")
        return self._facts.setdefault(key, StagedFact(key))

    @property
    def are_touched(self) -> bool:
        return bool(self._facts or self._reads or self._own)

    @property
    def updated(self) -> list[StagedFact]:
        return [fact for _, fact in sorted(self._facts.items()) if fact.updated and not fact.assigned]

    async def load_earlier_writes(self) -> None:
        for page in await self._task.facts.written_by({self._grant.step: self._grant.write_pages}):
            self._own |= page

    async def as_seen(self, facts: Mapping[str, FactRow]) -> Mapping[str, FactRow]:
        """A redo sees the facts without its own earlier writes, or those of steps that came after it."""
        return await self._as_redo(list(facts)) if self._grant.serial else facts

    async def observe(self, key: str, *, relies: bool, guards: bool = True) -> StagedFact:
        """Reads a fact for the handler. An update relies only on the version that it is last applied to."""
        fact = self[key]
        await self.refresh(fact)
        if guards and fact.seen is None:
            fact.seen = fact.base
        if relies:
            self.rely_on_base(fact)
        return fact

    async def refresh(self, fact: StagedFact) -> None:
        if fact.assigned:
            return
        key = fact.key
        row = (await self._as_redo([key]))[key] if self._grant.serial else await self._task.facts.get(key)
        if not fact.base or row.version != fact.base.version:
            fact.rebase(row, await self._task.facts.json(key, row))

    async def changed(self) -> dict[str, str | None]:
        facts = [fact for fact in self._facts.values() if fact.assigned or fact.changes]
        for fact in facts:
            await self.refresh(fact)
        return {fact.key: fact.value for fact in facts}

    def rely_on_base(self, fact: StagedFact) -> None:
        if fact.base:
            self.rely_on(fact.key, fact.base)

    def rely_on(self, key: str, row: FactRow) -> None:
        self._reads.setdefault((key, row.last), row.version)

    async def rely_on_results(self, step_ids: Iterable[str]) -> None:
        """Call this before reading them, so that a redo in between is not missed."""
        for step_id, step in (await self._task.steps.get(step_ids)).items():
            key, slot, version = read_of_result(step_id, step)
            self._reads.setdefault((key, slot), version)

    def reads(self) -> list[Read]:
        updates = {(fact.key, fact.base.last): fact.base.version for fact in self.updated if fact.base}
        return [Read(key, slot, version) for (key, slot), version in (updates | self._reads).items()]

    def writes(self, chunks: Chunks) -> list[Write]:
        writes = {key: write for key, fact in self._facts.items() if (write := fact.write(chunks))}
        if len(writes) > MAX_FACTS_A_STEP:
            raise InvalidValue(
                f"step {self._grant.step!r} writes {len(writes):,} facts, over the limit of {MAX_FACTS_A_STEP:,}: "
                "put the rows in one fact, or share them among several steps"
            )
        for key, slot in self._own.items():
            writes.setdefault(key, Write(key, "retract")).own = slot
        return list(writes.values())

    async def _as_redo(self, keys: list[str]) -> dict[str, FactRow]:
        return await self._task.facts.as_redo(self._grant.step, keys, self._own)
