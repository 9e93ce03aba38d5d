"""A task as an operator sees it: its summary, snapshot and outcome, and why it does not move."""

from collections.abc import Collection, Mapping

from workmem_dist.model.plan import listed
from workmem_dist.model.records import Outcome, Snapshot, StepState, TaskSummary
from workmem_dist.model.stored import Presence, StepRow, TaskRow, moment
from workmem_dist.store.namespace import PAGE
from workmem_dist.store.task_store import TaskStore, parse_step, parse_task


async def summary(task: TaskStore) -> TaskSummary:
    ((row, goal),) = await task.read(("HMGET", "task", "state", "goal"))
    state = parse_task(row)
    ended_at = moment(state.ended_at) if state.ended_at else None
    return TaskSummary(task.id, await task.value(goal), state.status, state.counts, moment(state.created_at), ended_at)


async def snapshot(task: TaskStore) -> Snapshot:
    state, (steps, facts, constraints, fields) = await task.hashes("steps", "facts", "constraints", "task")
    roster = await task.namespace.roster()
    served = {role for presence in roster for role in presence.roles}
    return Snapshot(
        status=state.status,
        steps={
            step_id: StepState(
                step.status,
                step.attempts,
                step.error,
                step.role,
                None if step.status in ("blocked", "ready", "waiting") else step.holder,
                _step_reason(step, state, served),
                step.question and await task.value(step.question),
            )
            for step_id, step in _in_plan_order(steps).items()
        },
        facts=await task.fact_values(facts),
        id=task.id,
        goal=await task.value(fields["goal"]),
        constraints=await task.constraints(constraints),
        counts=state.counts,
        reasons=_task_reasons(state, roster),
        created_at=moment(state.created_at),
        ended_at=moment(state.ended_at) if state.ended_at else None,
        spent=state.spent,
        spend_limit=state.spend_limit,
    )


async def outcome(task: TaskStore) -> Outcome | None:
    """None while the task has not ended."""
    state, (rows, results, facts) = await task.hashes("steps", "results", "facts", if_ended=True)
    # A large task is read in pages, between which it may be reopened.
    if not state.ended_at or state.jobs or (len(rows) > PAGE // 2 and (await task.state()).epoch != state.epoch):
        return None
    steps = _in_plan_order(rows)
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
    return _task_reasons(await task.state(), await task.namespace.roster())


def _task_reasons(state: TaskRow, roster: Collection[Presence]) -> list[str]:
    if state.ended_at:
        return []
    found = []
    if state.status == "paused":
        found.append(f"paused: {state.paused_for or 'an operator paused it'}")
    if asking := state.counts.get("waiting"):
        found.append(f"{asking:,} open question{'s' * (asking > 1)} to answer")
    served = {role for presence in roster for role in presence.roles}
    if unserved := sorted(state.ready.keys() - served):
        found.append(f"no live worker for role {listed(unserved)}")
    if not any(presence.coordinator for presence in roster):
        found.append("no coordinator is running, so lost steps are not taken back and nothing is promoted")
    if state.trouble:
        found.append(f"promotion is waiting for the long-term store: {state.trouble}")
    if state.keep_open and not state.counts.keys() & {"blocked", "ready", "running", "waiting"}:
        found.append("the task is kept open until finish() is called")
    return found


def _step_reason(step: StepRow, state: TaskRow, served: Collection[str]) -> str | None:
    if step.status == "blocked":
        return f"waits for {step.waiting} of its {step.parents} dependencies"
    if step.status == "waiting":
        return "waits for an answer to its question"
    if step.reserved:
        return "lost two leases, so it waits to run alone in its worker"
    if step.status != "ready":
        return None
    if step.retry_at:
        return f"backing off until {moment(step.retry_at):%Y-%m-%d %H:%M:%S} UTC after: {step.error}"
    if state.status == "paused":
        return "the task is paused"
    if step.role not in served:
        return f"no live worker for role {step.role!r}"
    return f"waits for its turn to write fact {step.contested!r}" if step.contested else "waits for a free worker"


def _in_plan_order(rows: Mapping[str, str]) -> dict[str, StepRow]:
    return dict(sorted(((step_id, parse_step(row)) for step_id, row in rows.items()), key=lambda item: item[1].place))
