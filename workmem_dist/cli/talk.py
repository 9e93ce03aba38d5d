"""The commands that talk with a running task: a message in, and a result or live output back."""

from typing import Annotated

from typer import Argument, Option

from workmem_dist import Memory, WorkmemError
from workmem_dist.cli.control import StepId
from workmem_dist.cli.options import AsJson, Namespace, TaskId, Url, with_memory
from workmem_dist.cli.terminal import show, show_json
from workmem_dist.cli.typed_values import VALUE_HELP, AsText, read_value
from workmem_dist.model.values import encode


def send(
    task_id: TaskId,
    name: Annotated[str, Argument(metavar="NAME", help="The name that a step gives to receive().")],
    typed: Annotated[str | None, Argument(metavar="[VALUE]", help=f"{VALUE_HELP} Default: null.")] = None,
    step: Annotated[str | None, Option("--step", metavar="STEP", help="Default: any step that asks.")] = None,
    as_text: AsText = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Send a message, which is kept until a step receives it."""
    value = None if typed is None else read_value(typed, as_text)
    with_memory(url, namespace, lambda memory: memory.task(task_id).send(name, value, step=step))
    show(f"message {name} is sent{f' to step {step}' if step else ''}, with the value {encode(value)}")


def result(
    task_id: TaskId,
    step_id: StepId,
    wait: Annotated[float | None, Option(min=0, metavar="SECONDS", help="Wait this long for the step to end.")] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print a step's result as JSON."""

    async def look(memory: Memory) -> None:
        task = memory.task(task_id)
        try:
            show_json(await task.result(step_id, wait=wait))
        except TimeoutError:
            step = (await task.snapshot()).steps.get(step_id)
            why = (step.reason or f"it is now {step.status}") if step else "the task has no such step yet"
            raise WorkmemError(f"step {step_id} has not ended after {wait:g} s: {why}") from None

    with_memory(url, namespace, look)


def output(
    task_id: TaskId,
    after: Annotated[str | None, Option(metavar="ID", help="Start after this item.")] = None,
    follow: Annotated[bool, Option(help="Wait for new items, up to the task's end.")] = True,
    as_json: AsJson = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print what a task's steps emit, one item a line."""

    async def stream(memory: Memory) -> None:
        async for item in memory.task(task_id).output(after, follow=follow):
            show_json(item) if as_json else show(f"{item.step_id}  {item.attempt}  {encode(item.data)}")

    with_memory(url, namespace, stream)
