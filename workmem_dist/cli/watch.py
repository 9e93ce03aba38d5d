"""`workmem watch`: the board, in a terminal."""

import sys
from collections.abc import Iterable
from typing import Annotated

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text
from typer import Option

from workmem_dist import Memory
from workmem_dist.cli.look import WORKER_COLUMNS, event_line, worker_row
from workmem_dist.cli.options import AsJson, Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import printable, show_json, tally
from workmem_dist.model.records import ENDED
from workmem_dist.monitor.board import Board, Overview
from workmem_dist.runtime.concurrency import first_of

COLOURS = {"running": "blue", "paused": "yellow", "succeeded": "green", "failed": "red", "cancelled": "dim"}
TASKS_IN_A_PIPE = 100


def watch(
    once: Annotated[bool, Option("--once", help="Print one frame and exit.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Show tasks, their progress, workers and the latest events, live."""
    console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False)

    async def draw(board: Board, title: str) -> None:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                share = max(console.height // 5, 1)
                live.update(_frame(title, board.overview(2 * share), share), refresh=True)
                await board.refreshed()

    async def print_changes(board: Board, title: str) -> None:
        printed = None
        while True:
            overview = board.overview(TASKS_IN_A_PIPE)
            gist = (overview.tasks, overview.events, overview.trouble, [worker.id for worker in overview.workers])
            if gist != printed:
                show_json(overview) if as_json else console.print(_frame(title, overview, TASKS_IN_A_PIPE))
            if once:
                return
            printed = gist
            await board.refreshed()

    async def look(memory: Memory) -> None:
        board, title = Board(memory), f"namespace {memory.namespace} on {memory.label}"
        await board.load()
        view = draw if console.is_interactive and not (once or as_json) else print_changes
        await until_signal(first_of(view(board, title), board.keep_up()))

    with_memory(url, namespace, look)


def _frame(title: str, overview: Overview, most: int) -> RenderableType:
    tasks = _table("TASK", "STATUS", "PROGRESS", "STEPS", Column("GOAL", ratio=1))
    for task in overview.tasks:
        done, total = sum(task.counts.get(status, 0) for status in ENDED), sum(task.counts.values())
        goal: RenderableType = _text(task.goal)
        if reasons := overview.reasons.get(task.id):
            goal = Group(goal, Text(printable("; ".join(reasons)), "yellow"))
        status, bar = _text(task.status, COLOURS.get(task.status, "")), ProgressBar(total or 1, done, width=12)
        tasks.add_row(_text(task.id), status, bar, _text(f"{done:,}/{total:,}"), goal)
    workers = _table(*WORKER_COLUMNS)
    for worker in overview.workers[:most]:
        workers.add_row(*map(_text, worker_row(worker)))
    hidden = len(overview.workers) - most
    counts = tally(overview.task_counts) if overview.task_counts else "no tasks"
    parts: Iterable[RenderableType | None] = (
        _text(f"{title}: {counts}", "bold"),
        _text(overview.trouble, "red") if overview.trouble else None,
        Group("", tasks) if overview.tasks else None,
        "",
        workers if overview.workers else _text("no worker or coordinator is running", "yellow"),
        _text(f"and {hidden:,} more") if hidden > 0 else None,
        "",
        *(_text(event_line(event), "dim") for event in reversed(overview.events)),
    )
    return Group(*(part for part in parts if part is not None))


def _table(*headers: str | Column) -> Table:
    return Table(*headers, box=None, pad_edge=False, expand=any(isinstance(header, Column) for header in headers))


def _text(value: object, style: str = "") -> Text:
    return Text(printable(value), style, no_wrap=True, overflow="ellipsis")
