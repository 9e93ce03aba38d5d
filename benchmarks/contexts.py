"""What contexts cost, in tokens and in time: python -m benchmarks.contexts"""

import asyncio
import itertools
import json
import os
import random
import statistics
import time
from typing import Any

from rig.servers import redis_server
from workmem_dist import Claim, Crew, Memory, Step, connect
from workmem_dist.context.tokens import Counter, count_bytes, load_counter

CACHED_PRICE = 0.1
GOAL = "Reconcile this month's invoices against their orders"
RULES = ["Flag any difference over the tolerance", "Never approve an invoice without an order"]


def invoice(number: int, rng: random.Random) -> dict[str, Any]:
    lines = [
        {"sku": f"SKU-{rng.randrange(9999):04}", "quantity": rng.randrange(1, 9), "price": rng.randrange(9999) / 100}
        for _ in range(rng.randrange(2, 6))
    ]
    return {"invoice": f"INV-{number:04}", "order": f"PO-{rng.randrange(99999):05}", "lines": lines}


async def work_through(memory: Memory, crew: Crew, steps: list[Step], concurrency: int) -> None:
    task = await memory.create_task(GOAL, steps, constraints=RULES, facts={"tolerance": 5})
    worker = asyncio.create_task(crew.work(memory, concurrency=concurrency))
    await task.wait(600)
    worker.cancel()
    await asyncio.wait([worker])


async def invoices(memory: Memory, count: Counter, how_many: int) -> None:
    """Each step's context, beside a history of the goal, the rules and every earlier step's input and result."""
    rng, crew = random.Random(1), Crew()
    ours: list[int] = []
    full: list[int] = []
    history = count("\n".join([GOAL, *RULES]))

    @crew.agent()
    async def check(claim: Claim) -> dict[str, Any]:
        nonlocal history
        bill = claim.step.input
        total = round(sum(line["quantity"] * line["price"] for line in bill["lines"]), 2)
        result = {"invoice": bill["invoice"], "total": total, "ok": rng.random() > 0.1}
        history += count(f"{claim.step.instruction} {json.dumps(bill)}")
        ours.append((await claim.context(2000)).tokens)
        full.append(history)
        history += count(json.dumps(result))
        await claim.increment("processed")
        return result

    steps = [Step(f"check-{n}", "Check this invoice", input=invoice(n, rng)) for n in range(how_many)]
    await work_through(memory, crew, steps, 1)
    print(
        f"{how_many} invoices: first {ours[0]}, tenth {ours[9]}, last {ours[-1]}, largest {max(ours)} tokens; "
        f"{sum(ours):,} in all against {sum(full):,} of full history ({1 - sum(ours) / sum(full):.1%} fewer)"
    )


async def tool_loop(memory: Memory, count: Counter, budget: int) -> None:
    """Fifty calls. A token is cached if it lies in the prefix shared with the call before."""
    rng = random.Random(2)
    task = await memory.create_task(GOAL, [Step("audit", "Look up each invoice in turn")], constraints=RULES)
    claim = await memory.claim("default")
    assert claim
    ours, appended = [], ["\n".join([GOAL, *RULES, claim.step.instruction])]
    for number in range(50):
        ours.append((await claim.context(budget)).text)
        args, reply = {"invoice": f"INV-{number:04}"}, json.dumps(invoice(number, rng))
        await claim.note(reply, kind="tool", name="get_invoice", args=args)
        appended.append(f"{appended[-1]}\nget_invoice({json.dumps(args)}) -> {reply}")
    await task.delete()
    for name, prompts in (f"contexts of {budget:,}", ours), ("append-only history", appended[:50]):
        total = sum(map(count, prompts))
        cached = sum(count(os.path.commonprefix(pair)) for pair in itertools.pairwise(prompts))  # noqa: RUF071
        cost = total - cached * (1 - CACHED_PRICE)
        print(f"tool loop, {name}: {total:,} tokens, {cached / total:.1%} cached, costing as {cost:,.0f}")


async def assembly_time(memory: Memory, size: int) -> None:
    """Where each finished step left a result and a fact, for a step with 20 dependencies and its own notes."""
    rng, crew = random.Random(3), Crew()

    @crew.agent()
    async def fill(claim: Claim) -> dict[str, Any]:
        await claim.set(f"checked:{claim.step.id}", rng.random() > 0.1)
        return invoice(int(claim.step.id), rng)

    steps = [Step(str(n), "Fetch an invoice") for n in range(size - 1)]
    last = Step("audit", "Audit these invoices", role="auditor", after=[step.id for step in steps[-20:]])
    task = await memory.create_task(GOAL, [*steps, last], constraints=RULES)
    worker = asyncio.create_task(crew.work(memory))
    claim = await memory.claim("auditor", wait=600)
    assert claim
    await asyncio.sleep(3)  # Compaction catches up.
    worker.cancel()
    await asyncio.wait([worker])
    times = []
    for number in range(80):
        await claim.note(json.dumps(invoice(number, rng)), kind="tool", name="get_order", args={"number": number})
        start = time.perf_counter()
        context = await claim.context(4000)
        times.append(time.perf_counter() - start)
    await task.delete()
    print(
        f"{size:,} steps: a context of {context.tokens:,} tokens takes {statistics.median(times[40:]) * 1000:.1f} ms "
        f"(median, 40 to 80 notes); the first took {times[0] * 1000:.0f} ms"
    )


async def measure(url: str) -> None:
    count = await load_counter(None)
    if count is count_bytes:
        raise SystemExit("this benchmark needs the o200k_base vocabulary")
    async with connect(url) as memory:
        for how_many in 40, 400:
            await invoices(memory, count, how_many)
        for budget in 2000, 4000:
            await tool_loop(memory, count, budget)
        for size in 1000, 10_000:
            await assembly_time(memory, size)


if __name__ == "__main__":
    with redis_server() as server:
        asyncio.run(measure(server))
