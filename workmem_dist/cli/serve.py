"""The commands that run until they are told to stop."""

import asyncio
import gc
from typing import Annotated

from typer import Argument, Option

from workmem_dist import Coordinator, InvalidValue, Memory
from workmem_dist.cli.loading import load_crew
from workmem_dist.cli.options import Concurrency, Namespace, Url, with_memory
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import say
from workmem_dist.client.memory import check_lease
from workmem_dist.model.names import milliseconds
from workmem_dist.model.plan import listed
from workmem_dist.worker.worker import DEFAULT_GRACE


def worker(
    target: Annotated[str, Argument(metavar="MODULE:CREW", help="The crew, such as app:crew.")],
    role: Annotated[list[str] | None, Option(metavar="ROLE", help="Take only this role. May be repeated.")] = None,
    concurrency: Concurrency = 16,
    lease: Annotated[float, Option(metavar="SECONDS", help="How long a dead worker keeps its steps.")] = 10,
    grace: Annotated[float, Option(metavar="SECONDS", help="How long steps may go on after SIGTERM.")] = DEFAULT_GRACE,
    no_coordinator: Annotated[bool, Option("--no-coordinator", help="Leave coordinating to others.")] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run a crew's agents, and coordinate, until SIGTERM."""
    gc.set_threshold(20_000)  # At Python's 700, every batch of attempts is collected while it is still alive.
    crew = load_crew(target)
    roles = role or list(crew.roles)
    if not crew.roles:
        raise InvalidValue(f"{target} has no agents")
    if unknown := [name for name in roles if name not in crew.roles]:
        raise InvalidValue(f"{target} has no agent for {listed(unknown)} (its roles are {listed(crew.roles)})")
    check_lease(lease)
    milliseconds(grace, "grace")

    async def work(memory: Memory, stop: asyncio.Event) -> None:
        say(f"worker for {', '.join(roles)} on {memory.label}, namespace {memory.namespace}")
        await crew.work(
            memory,
            roles=roles,
            concurrency=concurrency,
            lease=lease,
            coordinate=not no_coordinator,
            stop=stop,
            grace=grace,
        )

    stop = asyncio.Event()
    with_memory(url, namespace, lambda memory: until_signal(work(memory, stop), stop))


def coordinator(
    target: Annotated[str | None, Argument(metavar="[MODULE:CREW]", help="A crew whose `summarize` to use.")] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Coordinate, and run no agents, until SIGTERM."""
    summarize = load_crew(target).summarize if target else None

    async def coordinate(memory: Memory) -> None:
        say(f"coordinator on {memory.label}, namespace {memory.namespace}")
        await Coordinator(memory, summarize=summarize).run()

    with_memory(url, namespace, lambda memory: until_signal(coordinate(memory)))
