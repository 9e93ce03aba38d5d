"""The commands that stop and start work."""

from typing import Annotated

from typer import Argument, Option

from workmem_dist import Conflict, Memory
from workmem_dist.cli.options import Namespace, TaskId, Url, with_memory
from workmem_dist.cli.terminal import show

StepId = Annotated[str, Argument(metavar="STEP", help="The step's id.")]


def cancel(task_id: TaskId, url: Url = None, namespace: Namespace = None) -> None:
    """Cancel a task and its unfinished steps."""

    async def change(memory: Memory) -> None:
        task = memory.task(task_id)
        if not await task.cancel() and (status := (await task.summary()).status) != "cancelled":
            raise Conflict(f"task {task_id} is past cancelling: its status is {status}")
        show(f"task {task_id} is cancelled")

    with_memory(url, namespace, change)


def pause(task_id: TaskId, url: Url = None, namespace: Namespace = None) -> None:
    """Start no more steps of a task until it is resumed."""

    async def change(memory: Memory) -> None:
        task = memory.task(task_id)
        await task.pause()
        if (status := (await task.summary()).status) != "paused":
            raise Conflict(f"task {task_id} is past pausing: its status is {status}")
        show(f"task {task_id} is paused")

    with_memory(url, namespace, change)


def resume(
    task_id: TaskId,
    spend_limit: Annotated[int | None, Option(min=0, metavar="TOKENS", help="A new limit for the whole task.")] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Let a paused task go on."""

    async def change(memory: Memory) -> None:
        task = memory.task(task_id)
        # Asked first, since a resumed task may end at once.
        if (status := (await task.summary()).status) not in ("paused", "running"):
            raise Conflict(f"task {task_id} is past resuming: its status is {status}")
        await task.resume(spend_limit=spend_limit)
        show(f"task {task_id} is resumed")

    with_memory(url, namespace, change)


def skip(task_id: TaskId, step_id: StepId, url: Url = None, namespace: Namespace = None) -> None:
    """Give up an unfinished or failed step, and let its dependants run without it."""
    with_memory(url, namespace, lambda memory: memory.task(task_id).skip(step_id))
    show(f"step {step_id} is skipped")


def redo(
    task_id: TaskId,
    step_id: StepId,
    feedback: Annotated[str, Option(metavar="TEXT", help="What to do better. It enters the step's context.")] = "",
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Send a step back, or restart a failed task from it."""

    async def change(memory: Memory) -> None:
        task = memory.task(task_id)
        await task.redo(step_id, feedback)
        question = (await task.snapshot()).steps[step_id].question
        show(f"step {step_id} is sent back" + (f", and asks: {question}" if question else ""))

    with_memory(url, namespace, change)
