"""Checks added steps against a task's plan, and prepares the edit that publishes them.

The edit names the plan's version that it was checked against, so two concurrent edits cannot form a cycle.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from workmem_dist.errors import InvalidPlan
from workmem_dist.model.bulky import Chunks
from workmem_dist.model.names import check_names
from workmem_dist.model.plan import MAX_STEPS, Step, check_plan, graph_faults, listed
from workmem_dist.model.records import ENDED
from workmem_dist.store import plan_rows
from workmem_dist.store.schema.requests import Edit, Page
from workmem_dist.store.schema.rows import SpecRow, TaskRow
from workmem_dist.store.tasks import TaskStore

IDS_IN_A_FAULT = 41


@dataclass
class Additions:
    """The steps that a planner, or an operator, adds. A planner's redo replaces those that it added before."""

    task: TaskStore
    planner: str | None = None
    is_redo: bool = False
    specs: dict[str, SpecRow] = field(default_factory=dict)
    before: dict[str, list[str]] = field(default_factory=dict)
    chunks: Chunks = field(default_factory=dict)

    async def add(self, steps: Iterable[Step], before: Iterable[str]) -> None:
        """Raises `InvalidPlan`, with every fault, and then adds nothing."""
        given = list(itertools.islice(steps, MAX_STEPS + 1)) if isinstance(steps, Iterable) else steps
        plan = check_plan(given, known=await self._known(given))
        specs, targets = plan_rows.specs_of(plan, self.chunks, self.planner), check_names(before, "before")
        if repeated := [name for name in specs if name in self.specs]:
            raise InvalidPlan([f"duplicate step id {name!r}" for name in repeated])
        grown = {target: self.before.get(target, []) + list(specs) for target in targets}
        draft = Additions(self.task, self.planner, self.is_redo, self.specs | specs, self.before | grown, self.chunks)
        await draft.check(await self.task.settled_state())
        self.specs, self.before = draft.specs, draft.before

    async def edit(self, chunks: Chunks) -> tuple[Edit, Page]:
        """Checks again, and gives the edit with what carries it out. Bulky values are added to `chunks`."""
        state = await self.task.settled_state()
        specs, stored, joins, dropped = await self.check(state)
        rows = await self.task.steps.get(stored.keys() & specs.keys())
        fresh = {name: spec for name, spec in specs.items() if name not in stored}
        changed = {
            name: spec
            for name, spec in specs.items()
            if name in stored
            and (spec != stored[name] or rows[name].dropped)
            and (name in self.specs or not rows[name].dropped)
        }
        places = {name: rows[name].place for name in changed}
        chunks |= self.chunks
        change = plan_rows.PlanChange(self.planner, self.is_redo, fresh, changed, places, stored, joins, dropped)
        return plan_rows.edit_of(change, state, chunks)

    async def _known(self, steps: Any) -> list[str]:
        """The dependencies that exist, and if one does not, enough ids to name in the fault."""
        plan = [step for step in steps if isinstance(step, Step)] if isinstance(steps, list) else []
        wanted = {
            name for step in plan if isinstance(step.after, tuple) for name in step.after if isinstance(name, str)
        }
        wanted -= {step.id for step in plan if isinstance(step.id, str)} | self.specs.keys()
        await self.task.settled_state()
        known = list(await self.task.steps.get(sorted(name for name in wanted if name.isprintable())))
        if len(known) < len(wanted):
            known += await self.task.steps.some_ids(IDS_IN_A_FAULT)
        return [*self.specs, *known]

    async def check(self, state: TaskRow) -> tuple[dict[str, SpecRow], dict[str, SpecRow], dict[str, Any], list[str]]:
        """The added specs, the stored ones that they touch, each target's new dependencies, and the steps dropped."""
        stored = await self.task.steps.specs([*self.specs, *self.before])
        faults = [
            f"duplicate step id {name!r}: the task already has that step"
            for name in self.specs
            if name in stored and (self.planner is None or stored[name].added_by != self.planner)
        ]
        if sum(state.counts.values()) + len(self.specs.keys() - stored.keys()) > MAX_STEPS:
            faults.append(f"the task would have more steps than the limit of {MAX_STEPS:,}")
        again = self.specs.keys() & stored.keys() if not faults else set()
        # Steps that waited for these only by an earlier `before` of this planner's no longer do.
        former = await self.task.steps.specs(sorted(await self.task.steps.children(again) - stored.keys()))
        stored |= {name: spec for name, spec in former.items() if again.intersection(spec.joined)}
        specs = dict(self.specs)
        for name, old in stored.items():
            joined = _without(old.joined, again.difference(self.before.get(name, ())))
            if name in specs or joined != old.joined:
                specs[name] = replace(specs.get(name, old), joined=joined)
        joins, rows = {}, await self.task.steps.get(self.before)
        for target, added in self.before.items():
            spec = specs.get(target) or stored.get(target)
            if spec is None:
                faults.append(f"before names unknown step {target!r}")
            elif spec.ancestors:
                faults.append(f"step {target!r} is a child, so only its spawner says what it waits for")
            elif new := _without(added, spec.parents):
                if target in specs:
                    specs[target] = replace(spec, joined=spec.joined + new)
                elif self._can_wait(target, rows[target].status, rows[target].attempts):
                    joins[target] = new
                else:
                    faults.append(f"step {target!r} cannot wait for {listed(new)}: it has already started or ended")
        if not faults and (self.before or self.is_redo):
            faults = await self._cycles(specs, joins, self.is_redo or "skipped" in state.counts)
        if faults:
            raise InvalidPlan(faults)
        earlier = await self.task.steps.added_by(self.planner) if self.planner and self.is_redo else []
        return specs, stored, joins, [name for name in earlier if name not in self.specs]

    def _can_wait(self, target: str, status: str, attempts: int) -> bool:
        return target != self.planner and (self.is_redo or status == "blocked" or (status == "ready" and not attempts))

    async def _cycles(
        self, specs: Mapping[str, SpecRow], joins: Mapping[str, Sequence[str]], past_ended: bool
    ) -> list[str]:
        """Walks up from the added steps. Above an ended step all has ended, unless a redo or a skip came between."""
        graph = {name: spec.parents for name, spec in specs.items()}
        level = {parent for parents in graph.values() for parent in parents} - graph.keys()
        while level:
            rows = await self.task.steps.get(level)
            above = await self.task.steps.specs(
                name for name in level if past_ended or rows[name].status not in ENDED - {"skipped"}
            )
            graph |= {name: (*(above[name].parents if name in above else ()), *joins.get(name, ())) for name in level}
            level = {parent for name in level for parent in graph[name]} - graph.keys()
        return graph_faults(graph)


def _without(names: Sequence[str], unwanted: Iterable[str]) -> tuple[str, ...]:
    known = set(unwanted)
    return tuple(name for name in names if name not in known)
