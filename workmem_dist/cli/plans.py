"""The commands that start a task from a plan file."""

import asyncio
import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument, Exit, Option

from workmem_dist import Memory, Outcome, Task, TaskFailed, WorkmemError
from workmem_dist.cli.loading import load_crew, load_plan
from workmem_dist.cli.options import AsJson, Concurrency, Namespace, Url, with_memory
from workmem_dist.cli.progress import reasons_of, show_progress
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say, show, show_json, show_values

PlanPath = Annotated[str, Argument(metavar="PLAN_FILE", help="A plan in JSON or YAML, or CrewAI's tasks.yaml.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="The task's id. Repeating one starts nothing new.")]
Goal = Annotated[str | None, Option("--goal", metavar="TEXT", help="The goal, in place of the file's.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=VALUE", help="Fills {NAME} in CrewAI's tasks.yaml. May be repeated."),
]


def run(
    target: Annotated[str, Argument(metavar="MODULE:CREW", help="The crew, such as app:crew.")],
    plan_file: PlanPath,
    task_id: NewId = None,
    goal: Goal = None,
    inputs: Inputs = None,
    concurrency: Concurrency = 16,
    as_json: AsJson = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run a plan to its end in this process. Needs no server."""
    plan = load_plan(plan_file, task_id, goal, inputs or ())
    outcome: Outcome | None = None
    interrupted = "interrupted"

    async def watch(task: Task) -> None:
        nonlocal interrupted
        interrupted = f"interrupted before task {task.id} ended"
        await show_progress(task)

    async def execute() -> None:
        nonlocal outcome
        outcome = await crew.arun(
            plan.goal, plan.steps, url=url, namespace=namespace, concurrency=concurrency, watch=watch, **plan.options
        )

    try:
        # What agents print must not end up inside the outcome.
        with redirect_stdout(sys.stderr):
            crew = load_crew(target)
            signal = asyncio.run(until_signal(execute()))
    except TaskFailed as error:
        outcome = error.outcome
        raise
    finally:
        if outcome:
            _show_outcome(outcome, as_json)
    if signal:
        say(interrupted)
        raise Exit(128 + signal)


def submit(
    plan_file: PlanPath,
    task_id: NewId = None,
    goal: Goal = None,
    inputs: Inputs = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the end, and exit with 1 unless it succeeds.")] = False,
    timeout: Annotated[float | None, Option(min=0, metavar="SECONDS", help="Wait, but at most this long.")] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Hand a plan to running workers, and print the task's id."""
    plan = load_plan(plan_file, task_id, goal, inputs or ())

    async def create(memory: Memory) -> None:
        task = await memory.create_task(plan.goal, plan.steps, **plan.options)
        show(task.id)
        if wait or timeout is not None:
            await _wait(task, timeout)

    with_memory(url, namespace, create)


async def _wait(task: Task, timeout: float | None) -> None:
    progress = asyncio.create_task(show_progress(task))
    try:
        await task.wait(timeout)
    except TimeoutError:
        reasons = "".join(f"; {reason}" for reason in reasons_of(await task.snapshot()))
        raise WorkmemError(f"task {task.id} has not ended after {timeout:g} s, and goes on{reasons}") from None
    finally:
        progress.cancel()
        await asyncio.wait([progress])
    say(f"task {task.id} succeeded")


def _show_outcome(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        return show_json(outcome)
    show(f"status: {outcome.status}")
    show_values("results", outcome.results)
    show_values("facts", outcome.facts)
    show_values("errors", outcome.errors)
