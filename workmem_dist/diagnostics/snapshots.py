"""A task as an operator sees it: its summary, snapshot and outcome."""

from collections.abc import Iterable, Mapping

from workmem_dist.diagnostics.reasons import step_reasons, task_reasons, with_ended_backoffs
from workmem_dist.model.records import Member, Outcome, Snapshot, StepState, TaskSummary
from workmem_dist.model.stored import Presence, StepRow, TaskRow, moment
from workmem_dist.store.namespace import PAGE
from workmem_dist.store.task_store import TaskStore, parse_step, parse_task


async def summary(task: TaskStore) -> TaskSummary:
    ((row, goal),) = await task.read(("HMGET", "task", "state", "goal"))
    return summary_of(task.id, await task.value(goal), parse_task(row))


def summary_of(task_id: str, goal: str, state: TaskRow) -> TaskSummary:
    ended_at = moment(state.ended_at) if state.ended_at else None
    return TaskSummary(task_id, goal, state.status, state.counts, moment(state.created_at), ended_at)


async def snapshot(task: TaskStore) -> Snapshot:
    state, (rows, facts, constraints, fields) = await task.hashes("steps", "facts", "constraints", "task")
    roster, steps = await task.namespace.roster(), in_plan_order(rows)
    why = await step_reasons(task, state, steps, roster)
    return Snapshot(
        status=state.status,
        steps={
            step_id: StepState(
                step.status,
                step.attempts,
                step.error,
                step.role,
                None if step.status in ("blocked", "ready", "waiting") else step.holder,
                why.get(step_id),
                step.question and await task.value(step.question),
            )
            for step_id, step in steps.items()
        },
        facts=await task.fact_values(facts),
        id=task.id,
        goal=await task.value(fields["goal"]),
        constraints=await task.constraints(constraints),
        counts=state.counts,
        reasons=task_reasons(task.id, await with_ended_backoffs(task, state), roster),
        created_at=moment(state.created_at),
        ended_at=moment(state.ended_at) if state.ended_at else None,
        spent=state.spent,
        spend_limit=state.spend_limit,
        workers=members(roster),
    )


async def outcome(task: TaskStore) -> Outcome | None:
    """None while the task has not ended."""
    state, (rows, results, facts) = await task.hashes("steps", "results", "facts", if_ended=True)
    # A large task is read in pages, between which it may be reopened.
    if not state.ended_at or state.jobs or (len(rows) > PAGE // 2 and (await task.state()).epoch != state.epoch):
        return None
    steps = in_plan_order(rows)
    return Outcome(
        state.status,
        {name: await task.value(results[name]) for name, step in steps.items() if step.status == "succeeded"},
        await task.fact_values(facts),
        {
            step_id: step.error or step.status
            for step_id, step in steps.items()
            if step.status != "succeeded" and step.skipped_for not in ("when", "replaced")
        },
    )


async def failure_message(task: TaskStore, ended: Outcome) -> str:
    if ended.status == "cancelled":
        return f"task {task.id!r} was cancelled"
    steps = await task.steps(ended.errors)
    failed = [
        f"step {step_id!r}: {step.error}"
        for step_id, step in steps.items()
        if step.status == "failed" and not step.allow_failure
    ]
    more = f"; and {len(failed) - 3:,} more" if len(failed) > 3 else ""
    return f"task {task.id!r} failed at {'; '.join(failed[:3])}{more}"


async def reasons(task: TaskStore) -> list[str]:
    state = await with_ended_backoffs(task, await task.state())
    return task_reasons(task.id, state, await task.namespace.roster())


def members(roster: Iterable[Presence]) -> list[Member]:
    return [
        Member(each.id, list(each.roles), each.coordinator, each.running, each.slots, moment(each.seen_at), each.task)
        for each in roster
    ]


def in_plan_order(rows: Mapping[str, str]) -> dict[str, StepRow]:
    return dict(sorted(((step_id, parse_step(row)) for step_id, row in rows.items()), key=lambda item: item[1].place))
