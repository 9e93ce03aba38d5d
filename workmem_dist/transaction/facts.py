"""A claim's view of the facts: what it has read, and what it will write when it commits."""

from collections.abc import Iterable

from workmem_dist.client.hindsight import Hindsight
from workmem_dist.model.names import check_name
from workmem_dist.model.stored import FactRow, Write
from workmem_dist.store.task_store import TaskStore
from workmem_dist.transaction.corrections import RESULT
from workmem_dist.transaction.staged_fact import StagedFact


class StagedFacts:
    def __init__(self, task: TaskStore, hindsight: Hindsight | None) -> None:
        self.hindsight = hindsight
        self._task = task
        self._facts: dict[str, StagedFact] = {}
        # The earliest version at which each slot of each fact was read.
        self._reads: dict[tuple[str, int], int] = {}

    def __getitem__(self, key: str) -> StagedFact:
        key = check_name(key, "fact key")
        return self._facts.setdefault(key, StagedFact(key))

    @property
    def updated(self) -> list[StagedFact]:
        return [fact for _, fact in sorted(self._facts.items()) if fact.updated and not fact.assigned]

    async def observe(self, key: str, *, relies: bool, guards: bool = True) -> StagedFact:
        """Reads a fact for the handler. An update relies only on the version that it is last applied to."""
        fact = self[key]
        await self.refresh(fact)
        if guards and fact.seen_version is None:
            fact.seen_version = fact.base_version
        if relies:
            self.rely_on_base(fact)
        return fact

    async def refresh(self, fact: StagedFact) -> None:
        if fact.assigned:
            return
        row = await self._task.fact(fact.key)
        if row.version != fact.base_version:
            row = await self.hindsight.view(fact.key, row) if self.hindsight else row
            fact.rebase(
                row.version, row.last, None if row.kind == "unset" else await self._task.fact_json(fact.key, row)
            )

    async def changed(self) -> dict[str, str | None]:
        facts = [fact for fact in self._facts.values() if fact.assigned or fact.changes]
        for fact in facts:
            await self.refresh(fact)
        return {fact.key: fact.value for fact in facts}

    def rely_on_base(self, fact: StagedFact) -> None:
        if fact.base_version is not None:
            self._reads.setdefault((fact.key, fact.base_slot), fact.base_version)

    def rely_on(self, key: str, row: FactRow) -> None:
        self._reads.setdefault((key, row.last), row.version)

    async def rely_on_results(self, step_ids: Iterable[str]) -> None:
        """Call this before reading them, so that a redo in between is not missed."""
        for step_id, step in (await self._task.steps(step_ids)).items():
            self._reads.setdefault((RESULT + step_id, step.changed), step.changed)

    def reads(self) -> list[tuple[str, int, int]]:
        if not self._facts and not self._reads:
            return []
        updates = {(fact.key, fact.base_slot): fact.base_version or 0 for fact in self.updated}
        return [(key, slot, version) for (key, slot), version in (updates | self._reads).items()]

    async def writes(self, chunks: dict[str, str]) -> list[Write]:
        writes = [write for fact in self._facts.values() if (write := fact.write(chunks))]
        if self.hindsight:
            for write in writes:
                await self.hindsight.place(write)
        return writes
