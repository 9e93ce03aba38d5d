"""The habits of a step that waits, shares or streams. Each logs what it saw, on the clock that Redis uses too."""

import asyncio
import time
from typing import Any

from chaos import plans
from chaos.turns import Log
from workmem_dist import Claim


async def share(claim: Claim, run: str, log: Log) -> str:
    async def search() -> str:
        log("searched")
        await asyncio.sleep(0.05)
        return run

    found: str = await claim.memo("search", search, shared=True)
    log("found", by=found)
    return found


async def wait(claim: Claim, spec: plans.Spec, run: str, log: Log) -> dict[str, Any]:
    """Returns what the waits gave."""
    given: dict[str, Any] = {}
    if "sleep" in spec.does:
        log("sleeping", at=time.time())
        await claim.sleep(plans.sleep_of(spec))
        log("woke", at=time.time(), seconds=plans.sleep_of(spec))
    if "receive" in spec.does:
        given["mail"] = [await claim.receive("mail") for _ in range(plans.LETTERS)]
    if "pool" in spec.does:
        given["job"] = await claim.receive("job")
    if "listen" in spec.does:
        given["silence"] = await claim.receive("nothing", timeout=plans.SHORT_TIMEOUT, default=plans.NOBODY)
    if "ask" in spec.does:
        timeout = plans.SHORT_TIMEOUT if spec.offset % 2 else 30
        given["answer"] = await claim.ask(f"May {run} go on?", key="go", timeout=timeout, default=plans.NOBODY)
    return given


async def keep_to_limits(claim: Claim, spec: plans.Spec, run: str, log: Log) -> None:
    """`log` writes to the journal that all tasks share."""
    if "gate" in spec.does:
        async with claim.limit(gate := f"gate {spec.offset % plans.GATES}", slots=plans.SLOTS):
            since = time.time()
            await asyncio.sleep(0.05)
            until = time.time()
            await claim.note(f"{run} is inside")  # Only an attempt that still holds its step gets past this.
            log("inside", since=since, until=until, task=claim.task_id, gate=gate)
    if "meter" in spec.does:
        since = time.time()
        async with claim.limit("meter", per_minute=plans.PER_MINUTE, cost=plans.COST):
            log("charged", since=since, until=time.time())


async def stream(claim: Claim, run: str) -> None:
    for number in range(plans.ITEMS):
        await claim.emit([claim.step.id, claim.attempt, run, f"item {number}"])
        await asyncio.sleep(0.01)
