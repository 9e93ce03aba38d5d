"""Runs an agent for each job on its input. Frameworks take seconds to import, so a worker that is to be killed is
forked from here. It prints that worker's id, and a line at the end of each job."""

import asyncio
import gc
import json
import os
import signal
import sys
import traceback

import pairs

from workmem_dist import Crew, connect


class Reader:
    """An agent that reads files. Each tool logs its call, and `read_file` also what the task had spent by then."""

    def __init__(self, job):
        self.job, self.claim, self.task = job, None, None
        framework, provider, model_url = job["agent"]
        self.alone, self.step = getattr(pairs, framework)(provider, model_url, self.tools())

    def tools(self):
        async def read_file(n: int) -> str:
            """Read a file."""
            if self.claim:
                await self.claim.append("read", n)
                await self.log("read_file", n)
            return "".join(f"line {line} of file {n}\n" for line in range(40))

        async def tick(n: int) -> str:
            """Count a file."""
            if self.claim:
                await self.claim.increment("ticks")
                await self.log("tick", n)
            return "counted"

        async def approve(n: int) -> str:
            """Ask for approval."""
            await self.claim.append("answers", await self.claim.ask(f"May I read file {n}?"))
            await self.log("approve", n)
            return "approved"

        return [read_file, tick, approve]

    async def log(self, tool, n):
        spent = (await self.task.snapshot()).spent if tool == "read_file" else None
        with open(self.job["log"], "a") as log:
            print(json.dumps([tool, n, spent]), file=log)
        if [tool, n] == self.job["dies_in"]:
            os.kill(os.getpid(), signal.SIGKILL)

    async def work(self):
        crew = Crew()

        @crew.agent()
        async def handler(claim):
            self.claim = claim
            return await self.step(claim)

        async with connect(self.job["url"], namespace=self.job["namespace"]) as memory:
            self.task, stop = memory.task(self.job["task"]), asyncio.Event()
            worker = asyncio.create_task(crew.work(memory, lease=self.job["lease"], concurrency=1, stop=stop))
            async for _ in self.task.events():
                pass
            stop.set()
            await worker


async def run(job):
    try:
        reader = Reader(job)
        await (reader.work() if "task" in job else reader.alone())
    except Exception:
        traceback.print_exc()


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Frameworks print.
    gc.disable()  # Collecting among the frameworks' objects is slow.
    for job in map(json.loads, sys.stdin):
        if not job.get("dies_in"):
            asyncio.run(run(job))
        elif child := os.fork():
            print(child, file=replies)
            os.waitpid(child, 0)
        else:
            asyncio.run(run(job))
            os._exit(0)
        print("ended", file=replies)


if __name__ == "__main__":
    main()
