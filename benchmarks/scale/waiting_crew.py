"""Agents that spawn, sleep and keep to limits. They log to a file, so that Redis is not its own witness."""

import asyncio
import os
import time
from pathlib import Path

from workmem_dist import Claim, Crew, Step

crew = Crew()


def log(path: str, *words: object) -> None:
    with open(path, "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def logged(path: Path, first: str) -> list[list[str]]:
    """The other words of each line that starts with this one."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [words[1:] for line in lines if (words := line.split())[0] == first]


@crew.agent("branch")
async def branch(claim: Claim) -> int:
    """Its input says how many children each level has. Returns the size of its tree."""
    width, *below = claim.step.input or [0]
    outcome = await claim.spawn(Step(str(n), role="branch", input=below) for n in range(width))
    await claim.increment("steps")
    return 1 + sum(map(int, outcome.results.values()))


@crew.agent("sleeper")
async def sleeper(claim: Claim) -> int:
    path, times = claim.step.input
    log(path, "began", claim.step.id)
    for number, at in enumerate(times):
        await claim.sleep(max(at - time.time(), 0))
        log(path, f"woke-{number}", claim.step.id, time.time() - at)
    return claim.attempt


@crew.agent("caller")
async def caller(claim: Claim) -> None:
    path, terms, seconds = claim.step.input
    async with claim.limit("provider", **terms):
        log(path, "in", time.time(), os.getpid())
        await asyncio.sleep(seconds)
        log(path, "out", time.time())
