"""The agents that the worker processes run. They tell the tests what they do by printing."""

import asyncio
import os
import signal
import threading
import time
from contextlib import suppress

from workmem_dist import Crew

crew = Crew()


@crew.agent("node")
async def node(claim):
    print("ran", claim.step.id)
    inputs = await claim.inputs()
    return {"id": claim.step.id, "given": {parent: result["id"] for parent, result in inputs.items()}}


@crew.agent("tally")
async def tally(claim):
    await claim.increment("counter")
    await claim.append("list", claim.step.input)
    await claim.update("updated", lambda total: total + 1, default=0)
    if claim.step.input % 3 == 0 and claim.attempt == 1:
        raise RuntimeError("after writing")
    return os.getpid()


@crew.agent("get-then-set")
async def get_then_set(claim):
    total = await claim.get("total", 0)
    await asyncio.sleep(0.005)
    await claim.set("total", total + 1)
    return total


@crew.agent("echo")
async def echo(claim):
    await claim.note("a note")
    await claim.increment("steps")
    await claim.append("seen", claim.step.id)
    return claim.step.input


@crew.agent("hang")
async def hang(claim):
    """Hangs on as many attempts as its input says."""
    await claim.increment("runs")
    if claim.attempt <= claim.step.input:
        print("hanging")
        try:
            await asyncio.Event().wait()
        finally:
            print("cancelled")
    return os.getpid()


@crew.agent("hang-in-thread")
def hang_in_thread(claim):
    if claim.attempt <= claim.step.input:
        print("hanging")
        threading.Event().wait()


@crew.agent("deaf")
async def deaf(claim):
    while claim.attempt <= claim.step.input:
        print("hanging")
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


@crew.agent("block")
async def block(claim):
    time.sleep(claim.step.input)


@crew.agent("gated")
async def gated(claim):
    print("waiting")
    while not await claim.get("open"):
        await asyncio.sleep(0.01)


@crew.agent("sleeper")
async def sleeper(claim):
    """The first attempt pauses its own process, so that writing is the first thing it does on waking."""
    await claim.set("author", claim.attempt)
    await claim.increment("runs")
    if claim.attempt > 1:
        await gated(claim)
        return "successor"
    print("pausing")
    os.kill(os.getpid(), signal.SIGSTOP)
    outcomes = await asyncio.gather(claim.note("stale"), claim.complete("stale"), return_exceptions=True)
    print("woke:", *(type(outcome).__name__ for outcome in outcomes))


@crew.agent("killer")
async def killer(claim):
    os.kill(os.getpid(), signal.SIGKILL)


@crew.agent("neighbour")
async def neighbour(claim):
    await asyncio.sleep(0.05)
