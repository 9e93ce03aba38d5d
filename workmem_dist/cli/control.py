"""The commands that change a task."""

from workmem_dist import Conflict, Memory
from workmem_dist.cli.options import Namespace, TaskId, Url, with_memory
from workmem_dist.cli.terminal import show


def cancel(task_id: TaskId, url: Url = None, namespace: Namespace = None) -> None:
    """Cancel a task and its unfinished steps."""

    async def change(memory: Memory) -> None:
        task = memory.task(task_id)
        if not await task.cancel() and (status := (await task.summary()).status) != "cancelled":
            raise Conflict(f"task {task_id} is past cancelling: its status is {status}")
        show(f"task {task_id} is cancelled")

    with_memory(url, namespace, change)
