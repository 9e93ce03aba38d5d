"""What workers send to Redis. MONITOR tells that from the calls inside scripts."""

import asyncio
from contextlib import suppress

from benchmarks.scale.rig import Figures, chain, expect, fresh_rig

IDLE_SECONDS = 15
MOST_IDLE_COMMANDS = 2
HAND_OFFS = 2000


async def idle() -> Figures:
    async with fresh_rig() as rig:
        await rig.start_workers(1)
        await asyncio.sleep(1)
        sent = 0
        async with rig.redis.monitor() as monitor:
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    async for command in monitor.listen():
                        sent += command["client_type"] != "lua"
        rate = sent / IDLE_SECONDS
        yield f"an idle worker with its coordinator sends {rate:.2f} commands a second", rate <= MOST_IDLE_COMMANDS


async def _calls_a_hand_off(workers: int) -> float:
    async with fresh_rig() as rig:
        await rig.start_workers(workers)
        await expect(await rig.memory.create_task("Warm up", chain(2)), [1, 2])
        await rig.redis.config_resetstat()
        await expect(await rig.memory.create_task("Add up", chain(HAND_OFFS)), list(range(1, HAND_OFFS + 1)))
        stats = await rig.redis.info("commandstats")
        return sum(int(row["calls"]) for name, row in stats.items() if name.startswith("cmdstat_eval")) / HAND_OFFS


async def hand_off() -> Figures:
    """Every script call counts, so the workers' timers add a few hundredths; the target allows for that."""
    two, sixteen = await _calls_a_hand_off(2), await _calls_a_hand_off(16)
    yield f"{two:.3f} script calls a hand-off with 2 workers, {sixteen:.3f} with 16", sixteen <= two + 0.05
