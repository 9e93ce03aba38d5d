"""A task's progress, on stderr."""

import asyncio
import sys
import time
from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from workmem_dist import NotFound, Task, Unavailable
from workmem_dist.cli.terminal import printable, say, tally
from workmem_dist.model.records import ENDED, Snapshot

REFRESH_SECONDS = 0.2
STALL_SECONDS = 5
WAITS_NAMED = 5


def reasons_of(task: Snapshot) -> list[str]:
    """The task's own, which count every wait, and those of its first few waiting steps."""
    waits = [f"step {name} {step.reason}" for name, step in task.steps.items() if step.status == "waiting"]
    return [*task.reasons, *waits[:WAITS_NAMED]]


async def show_progress(task: Task) -> None:
    """Draws a bar on a terminal, and says anywhere why the task does not move. Runs until cancelled."""
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as progress:
        bar = progress.add_task("", total=None)
        counts: dict[str, int] = {}
        said: set[str] = set()
        moved_at = time.monotonic()
        while True:
            # Whoever waits for the task reports these.
            with suppress(Unavailable, NotFound):
                before, counts = counts, (await task.summary()).counts
                done = sum(counts.get(status, 0) for status in ENDED)
                progress.update(bar, completed=done, total=sum(counts.values()), description=printable(tally(counts)))
                if counts != before:
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > STALL_SECONDS:
                    for reason in reasons_of(await task.snapshot()):
                        if reason not in said:
                            said.add(reason)
                            say(f"waiting: {reason}")
                    moved_at = time.monotonic()
            await asyncio.sleep(REFRESH_SECONDS)
