"""Wrote the saved namespaces. It runs only on the code of commit 33abd3c, whose insides it patches to die on cue:

PYTHONPATH=CHECKOUT_OF_33abd3c python tests/upgrades/write_format_1.py URL_OF_AN_EMPTY_SERVER_OR_CLUSTER
"""

import asyncio
import gzip
import json
import sys
from contextlib import suppress
from unittest.mock import AsyncMock, patch

from format_1 import client_of, dump, layout_of, path_of
from format_1_agents import DECADES, GROWTH, PARTS, WIDE, Agents, bulky, step
from format_1_views import view_of_namespace, view_of_task

from workmem_dist import Conflict, Coordinator, EffectUnknown, LeaseLost, PermanentError, Retry, Task, connect

NAMESPACE = "released"
CHARGE = [("charge", "charge", {}), ("mail", "mail", {})]
PLAN = [("plan", "plan", {}), ("sum", "gather", {"after": ["plan"]})]
INVOICES = [
    ("USD", "convert", {}),
    ("GBP", "convert", {}),
    ("CHF", "convert", {}),
    ("report", "report", {"after": ["USD", "GBP", "CHF"], "promote": True}),
]
RATES = {"rate:USD": 1, "rate:GBP": 20, "rate:CHF": 3}


def echoes(count):
    return [(f"s{number}", "echo", {"input": number}) for number in range(count)]


class Writer:
    def __init__(self, memory):
        self.memory, self.agents = memory, Agents()

    async def create(self, id, steps, goal=None, **options):
        plan = [step(id, name, does, **more) for name, does, more in steps]
        return await self.memory.create_task(goal or f"Goal of {id}", plan, id=id, retention=DECADES, **options)

    async def work(self, task, most=10_000):
        for _ in range(most):
            if not (claim := await self.claim(task)):
                break
            try:
                await claim.complete(await self.agents.handle(claim))
            except LeaseLost:
                pass
            except (PermanentError, Retry, EffectUnknown, ConnectionError) as error:
                await claim.fail(error)
        return task

    async def claim(self, task):
        return await self.memory.claim(task.id, lease=1)

    async def run(self, id, steps, **options):
        return await self.work(await self.create(id, steps, **options))

    async def records(self):
        await self.memory.session("chat", turns=50, idle=DECADES).add("user", "Please add up the invoices.")
        await self.memory.session("chat").add("assistant", "I will, in €.")
        for days in (14, 30):
            await self.memory.remember("refund policy", {"days": days}, scope="acme")
        await self.memory.remember("handbook", bulky("handbook"), scope="acme")
        await self.memory.remember("office", "The office is in Oslo")
        await self.memory.remember("door code", "4711", scope="acme")
        await self.memory.forget(scope="acme", key="door code")

    async def ended_tasks(self):
        options = {"facts": RATES, "constraints": ["Use euros", "Be brief"]}
        task = await self.create("finished", INVOICES, scope=["acme", "shared"], session="chat", **options)
        await task.set("owner", "accounts", promote=True)
        await task.set("scrap", 1)
        await task.unset("scrap")
        await task.increment("total", 5)
        await task.append("lines", ["fee", 5])
        await task.update("visits", lambda count: count + 1, default=0)
        await task.note("From the operator", kind="user")
        await task.context(800)
        await (await self.work(task)).wait(30)

        task = await self.run("corrected", INVOICES, scope="corrected", **options)
        await task.wait(30)
        await task.correct("rate:GBP", 2)
        await (await self.work(task)).wait(30)

        for id in ("withdrawing", "forgotten"):
            await (await self.run(id, INVOICES, scope=id, **options)).wait(30)
        await self.memory.forget(scope="forgotten", key="conclusion")

        chain = [(f"d{n}", "add_digit", {"input": n, "after": [f"d{n - 1}"] if n > 1 else []}) for n in (1, 2, 3)]
        await self.run("chain", chain, facts={"digits": 9})
        wide = [("double", "double_all", {}), ("last", "read_last", {"after": ["double"]})]
        await self.run("wide", wide, facts={f"in:{number}": 1 for number in range(WIDE)})
        copy = [("copy", "copy_text", {"input": bulky("input")})]
        await self.run("bulky", copy, goal=bulky("goal"), facts={"text": bulky("text")})
        await self.run("planned", PLAN, facts={"size": [5, 2]})
        await self.run("reviewed", [("draft", "draft", {}), ("review", "review", {"after": ["draft"]})])
        failing = [
            ("divide", "divide", {}),
            ("optional", "divide", {"allow_failure": True, "priority": 3}),
            ("sum", "gather", {"after": ["divide"]}),
            ("undo", "echo", {"after": ["divide"], "when": "failed", "input": "undone"}),
            ("tidy", "echo", {"after": ["divide"], "when": "always", "input": "tidied"}),
        ]
        await self.run("failed", failing, facts={"divisor": 0})
        await (await self.work(await self.create("cancelled", echoes(3)), most=1)).cancel()

    async def digests(self):
        for id, steps, folds in (("digested", 70, 1), ("stale", 100, 2)):
            task = await self.run(id, echoes(steps), keep_open=True)
            async for event in task.events():
                if not (folds := folds - (event.type == "task.compacted")):
                    break

    async def effects(self):
        await self.run("charged", CHARGE, facts={"price": 10})
        for id in ("again", "confirming"):
            await (await self.run(id, CHARGE, facts={"price": 10})).correct("price", 11)
            await self.work(self.memory.task(id))
        await self.memory.task("again").answer("charge", "again", by="operator")
        await self.work(self.memory.task("again"))
        self.agents.line_is_down = True
        task = await self.create("unknown", CHARGE[:1], facts={"price": 10})
        await self.work(task, most=1)
        async for event in task.events():
            if event.type == "step.failed":
                break
            await asyncio.sleep(2 * (event.type == "step.retrying"))
            await self.work(task)
        self.agents.line_is_down = False

    async def waiting_tasks(self):
        await self.run("promoting", INVOICES, facts=RATES, scope="promoting", session="chat")
        await self.run("spent", [(name, "spend", {}) for name in "ab"], spend_limit=100)
        await (await self.create("paused", echoes(2))).pause()
        task = await self.create("open", echoes(3), keep_open=True)
        await task.skip("s2")
        await self.work(task)
        await self.run("asking", [("ask", "interview", {"input": [bulky("question")]})])
        task = await self.run("asking-more", [("ask", "interview", {"input": ["Which colour?", "Which size?"]})])
        await task.answer("ask", "red", by="operator")
        await self.work(task)
        task = await self.run("sent-back", [("draft", "draft", {})])
        await task.redo("draft", "Make it shorter")
        await self.memory.task("stale").redo("s0")
        task = await self.create("turns", [(name, "count", {}) for name in "abcd"], facts={"count": 0})
        claims = [await self.claim(task) for _ in range(4)]
        for claim in claims:
            await self.agents.handle(claim)
        for claim in claims:
            with suppress(Conflict):
                await claim.complete()

    async def interrupted_tasks(self):
        """Any claim would work off their jobs, so every claim comes before the first job."""
        replanning = await self.run("replanning", PLAN, facts={"size": [PARTS, 2]})
        await replanning.correct("size", [5, 7])
        planner = await self.claim(replanning)
        await self.agents.handle(planner)

        running = await self.create("running", [*CHARGE, ("paid", "charge", {})], facts={"price": 10})
        held = [await self.claim(running) for _ in range(3)]
        for claim in held:
            self.agents.line_is_down = claim.step.id != "paid"
            await claim.note("about to act")
            with suppress(ConnectionError):
                await self.agents.handle(claim)
        self.agents.line_is_down = False

        growing = await self.create("growing", [("sum", "gather", {})])
        cancelling = await self.create("cancelling", echoes(2 * PARTS))
        await self.work(await self.create("backoff", [("flaky", "try_twice", {})]), most=1)
        await planner.complete()
        with (
            patch.object(Task, "_see_through", AsyncMock()),
            patch("workmem_dist.store.task_store.TaskStore.finish_jobs", AsyncMock()),
        ):
            await growing.add_steps([step("growing", f"s{n}", input=n) for n in range(GROWTH)], before=["sum"])
            await cancelling.cancel()
            await self.memory.task("withdrawing").correct("rate:GBP", 2)
        with patch("workmem_dist.store.task_store.TaskStore.upload", side_effect=OSError), suppress(OSError):
            await self.create("half-made", echoes(3), facts={"text": bulky("text")})
        return held


def check_jobs(keys):
    for id, kinds in (("growing", {"staged"}), ("replanning", {"retire", "replace"}), ("cancelling", {"cancel"})):
        (jobs,) = (entry["content"] for name, entry in keys.items() if f":task:{id}:" in name and name[-5:] == ":jobs")
        assert kinds <= {json.loads(job)["kind"] for job in jobs}, (id, [job[:30] for job in jobs])
    assert any(":task:half-made:" in name for name in keys)


async def main(url):
    async with connect(url, namespace=NAMESPACE) as memory:
        writer = Writer(memory)
        coordinator = asyncio.create_task(Coordinator(memory).run())
        for part in (writer.records, writer.ended_tasks, writer.digests, writer.effects):
            await part()
        coordinator.cancel()
        await asyncio.wait([coordinator])
        await writer.waiting_tasks()
        await writer.interrupted_tasks()
    await asyncio.sleep(2)  # Heartbeats, leases and the backoff run out.
    async with connect(url, namespace=NAMESPACE) as memory:
        assert await memory.workers() == []
        fixture = {
            "namespace": await view_of_namespace(memory),
            "tasks": {task.id: await view_of_task(memory.task(task.id)) for task in await memory.tasks()},
            "effects": writer.agents.effects,
        }
    with client_of(url) as client:
        fixture |= {"keys": dump(client, NAMESPACE), "written_at": client.time()[0]}
        check_jobs(fixture["keys"])
        path_of(layout_of(client)).write_bytes(gzip.compress(json.dumps(fixture).encode(), mtime=0))


if __name__ == "__main__":
    with (
        patch("socket.gethostname", return_value="host"),
        patch("workmem_dist.client.own_loop.PRESENCE_LEASE", 1000),
        patch("workmem_dist.client.own_loop.OwnLoop.close", AsyncMock()),
    ):
        asyncio.run(main(sys.argv[1]))
