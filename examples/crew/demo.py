"""Runs the invoice crew across processes, kills one of them on the way, and corrects a rate: `make demo`.

Then it kills a coding agent, which goes on from its last turn.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from workmem_dist import Memory, Outcome, Step, Task, WorkmemError, connect
from workmem_dist.context.tokens import load_counter

from . import mend_project
from .invoices import CONSTRAINTS, FACTS, GOAL, plan, start_audit, start_reconciliation
from .ledger import generate
from .processes import ProcessDied, Processes

WORKERS = [["reader"], ["checker"], ["checker"], ["writer", "auditor"]]
LEASE_SECONDS = 3
CHECKS_BEFORE_KILL = 10
WRONG_FACT, WRONG_RATE = "rate:GBP", "1.71"

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


async def run_demo(processes: Processes) -> None:
    url = await processes.start_server()
    os.environ.pop("WORKMEM_LONG_TERM", None)  # made-up invoices do not belong in the user's own store
    os.environ.update(WORKMEM_URL=url, WORKMEM_NAMESPACE="demo", PROMPT_FOLDER=str(processes.folder))
    console.rule("The crew")
    console.print(f"process {processes.server}: server at {url}")
    console.print(f"process {processes.start('coordinator')}: coordinator")
    for roles in WORKERS:
        options = ["--concurrency=4", f"--lease={LEASE_SECONDS}", *(f"--role={role}" for role in roles)]
        pid = processes.start("worker", "examples.crew.invoices:crew", "--no-coordinator", *options)
        console.print(f"process {pid}: {' and '.join(roles)}")

    async with connect() as memory:
        steps = plan(generate())
        task = await start_reconciliation(memory, steps, FACTS | {WRONG_FACT: WRONG_RATE})
        console.rule(f"Task {task.id}: {GOAL}")
        await follow(task, steps, processes)
        console.print(f"{len((await task.wait()).results['mismatches'])} mismatches, which is suspiciously many")

        await correct_rate(task, steps)
        outcome = await task.wait()
        console.rule("Mismatches")
        console.print(*outcome.results["mismatches"], f"Invoices checked: {outcome.facts['checked']}", sep="\n")

        show_context(steps, outcome, processes.folder, await load_counter(None))

        audit = await start_audit(memory)
        console.rule(f"Task {audit.id}: what long-term memory holds")
        for source, mismatches in (await audit.wait()).results["audit"].items():
            console.print(f"Recalled from task {source}:", *mismatches, sep="\n  ")

        await kill_a_coding_agent(memory, processes)


async def kill_a_coding_agent(memory: Memory, processes: Processes) -> None:
    (project := processes.folder / "project").mkdir()
    task = await memory.create_task(mend_project.GOAL, mend_project.plan(project))
    console.rule(f"Task {task.id}: {mend_project.GOAL}")
    worker = ("worker", "examples.crew.mend_project:crew", "--no-coordinator", f"--lease={LEASE_SECONDS}")
    os.environ["STALL"] = "1"
    pid, answered = processes.start(*worker), 0
    del os.environ["STALL"]
    async for event in task.events():
        if event.type == "step.started":
            console.print(f"Attempt {event.data['attempt']} starts, with {answered} turns in its journal")
        elif event.type == "note.added" and event.data["kind"] == "assistant":
            answered += 1
            console.print(f"  the model has answered call {answered}")
        elif event.type == "spend.reserved" and answered + 1 == mend_project.STALLED_TURN and pid in processes.running:
            processes.kill(pid)
            console.print(f"Process {pid} is killed during call {answered + 1}", style="bold red")
            processes.start(*worker)
    console.print((await task.wait()).results["mend"], style="bold")


async def follow(task: Task, steps: list[Step], processes: Processes) -> None:
    """Shows the task's events until it ends, and kills a checker part of the way through."""
    role_of = {step.id: step.role for step in steps}
    roles = list(role_of.values())
    done = dict.fromkeys(roles, 0)
    lost: set[str] = set()
    killed = False
    with Progress("{task.description}", BarColumn(), MofNCompleteColumn(), console=console) as progress:
        bars = {role: progress.add_task(role, total=roles.count(role)) for role in done}
        async for event in task.events():
            if event.step_id is None:
                continue
            role = role_of[event.step_id]
            if event.type == "step.succeeded":
                done[role] += 1
                progress.advance(bars[role])
                if not console.is_terminal and done[role] % 10 == 0:  # a pipe gets no moving bars
                    console.print(f"{role}: {done[role]} of {roles.count(role)} done")
            elif event.type == "step.lost":
                lost.add(event.step_id)
                console.print(f"{event.step_id}: the lease ran out, and the step was taken back")
            elif event.type == "step.started" and event.step_id in lost:
                console.print(f"{event.step_id}: running again in process {pid_of(event.data['worker'])}")
            elif event.type == "step.started" and role == "checker" and done[role] >= CHECKS_BEFORE_KILL:
                killed = killed or await kill_in_mid_step(task, event.data["worker"], processes)


async def correct_rate(task: Task, steps: list[Step]) -> None:
    """Corrects the mistyped rate in the ended task, and shows which steps ran again."""
    console.rule(f"Correction: {WRONG_FACT} was typed as {WRONG_RATE}, and is {FACTS[WRONG_FACT]}")
    last = [event async for event in task.events(follow=False)][-1]
    correction = await task.correct(WRONG_FACT, FACTS[WRONG_FACT])
    console.print(f"Relied on it: {', '.join(sorted(correction.relied))}")
    redone = {str(event.step_id) async for event in task.events(last.id) if event.type == "step.started"}
    console.print(f"Redone: {', '.join(sorted(redone))}")
    console.print(f"The other {len(steps) - len(redone)} of {len(steps)} steps stand.", style="bold")


async def kill_in_mid_step(task: Task, worker: str, processes: Processes) -> bool:
    """Kills the worker if it holds a step. It is frozen meanwhile, so that it cannot finish first."""
    pid = pid_of(worker)
    processes.running[pid].send_signal(signal.SIGSTOP)
    try:
        states = (await task.snapshot()).steps
        held = [step for step, state in states.items() if state.status == "running" and state.worker == worker]
        if held:
            processes.kill(pid)
            console.print(f"kill -9 {pid}, in the middle of {', '.join(held)}", style="bold red")
        return bool(held)
    finally:
        if pid in processes.running:
            processes.running[pid].send_signal(signal.SIGCONT)


def pid_of(worker: str) -> int:
    return int(worker.split(":")[-2])


def show_context(steps: list[Step], outcome: Outcome, folder: Path, count: Callable[[str], int]) -> None:
    last_check = next(step for step in reversed(steps) if step.role == "checker")
    context = (folder / f"{last_check.id}.txt").read_text(encoding="utf-8")
    done = [[step.id, step.instruction, step.input, outcome.results[step.id]] for step in steps]
    history = msgspec.json.encode([GOAL, CONSTRAINTS, outcome.facts, done]).decode()
    unit = "bytes" if count(history) == len(history.encode()) else "tokens"
    console.rule(f"The context that {last_check.id} was given")
    console.print(context, style="dim")
    console.print(f"\nThis context: {count(context):,} {unit}", style="bold")
    console.print(
        f"Full history: {count(history):,} {unit} (goal, facts, and every step's input and result)", style="bold"
    )


async def main() -> int:
    loop = asyncio.get_running_loop()
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, interrupted.set)
    with TemporaryDirectory(prefix="workmem-demo-") as folder, Processes(Path(folder)) as processes:
        jobs = [asyncio.create_task(job) for job in (run_demo(processes), processes.watch(), interrupted.wait())]
        ended, pending = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
        for job in pending:
            job.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        for job in ended:
            job.result()
    return 130 if interrupted.is_set() else 0


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main()))
    except (ProcessDied, WorkmemError) as error:
        sys.exit(f"The demo stopped: {error}")
