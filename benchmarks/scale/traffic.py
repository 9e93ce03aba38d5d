"""What workers send to Redis. MONITOR tells that from the calls inside scripts."""

import asyncio
import sys
from contextlib import suppress

from benchmarks.scale.rig import Figures, chain, expect, fresh_rig
from workmem_dist.store import scripts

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


async def _calls_a_hand_off(workers: int) -> tuple[float, float]:
    """Calls of the script that settles and claims, and of all others: heartbeats, polls and compaction."""
    async with fresh_rig() as rig:
        await rig.start_workers(workers)
        await expect(await rig.memory.create_task("Warm up", chain(2)), [1, 2])
        await rig.redis.config_set("slowlog-max-len", 1_000_000)
        await rig.redis.config_set("slowlog-log-slower-than", 0)
        await expect(await rig.memory.create_task("Add up", chain(HAND_OFFS)), list(range(1, HAND_OFFS + 1)))
        commands = [entry["command"].split() for entry in await rig.redis.slowlog_get(-1)]
        calls = [command[1] for command in commands if command[0] == b"EVALSHA"]
        advances = calls.count(scripts.load("advance", shebang=True).sha.encode())
        if advances < HAND_OFFS:
            sys.exit("the slow log missed calls")
        return advances / HAND_OFFS, (len(calls) - advances) / HAND_OFFS


async def hand_off() -> Figures:
    (two, others), (sixteen, more_others) = await _calls_a_hand_off(2), await _calls_a_hand_off(16)
    text = f"{two:.2f} calls a hand-off with 2 workers and {sixteen:.2f} with 16"
    yield f"{text}, beside {others:.2f} and {more_others:.2f} for timers and compaction", sixteen <= two + 0.01
