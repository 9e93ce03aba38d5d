"""Agents that act on the world, ask and spend. The world is a file, which outlives their processes."""

import asyncio
import os
import signal

from workmem_dist import Crew

crew = Crew()


@crew.agent("charge")
async def charge(claim):
    """The first attempt kills its process at the moment that the input names."""
    order = claim.step.input

    def reach(moment):
        if claim.attempt == 1 and moment == order["die"]:
            os.kill(os.getpid(), signal.SIGKILL)

    def effect(key):
        reach("inside, before the effect")
        with open(order["ledger"], "a") as ledger:
            print(key, file=ledger)
        reach("inside, after the effect")
        return "receipt"

    reach("before")
    receipt = await claim.once("charge", effect, idempotent=order["idempotent"])
    reach("after")
    return receipt


@crew.agent("ask")
async def ask(claim):
    return await claim.ask(f"What for {claim.step.id}?")


@crew.agent("spend")
async def spend(claim):
    async with claim.spend(1000):
        print("spending", claim.step.id)
        await asyncio.sleep(0.05)
