"""Runs one order in this process, with you as the approver: `python -m examples.crew.place_order desk 3 DE`."""

import argparse
import asyncio
import logging
import sys

from workmem_dist import Task, TaskFailed, connect

from .orders import Order, crew, place


async def follow(task: Task) -> None:
    async for event in task.events():
        if event.step_id and event.type == "step.waiting":
            print((await task.snapshot()).steps[event.step_id].question, flush=True)
            await task.answer(event.step_id, sys.stdin.readline().strip().lower(), by="the terminal")
        elif event.type in ("step.succeeded", "step.failed", "step.skipped"):
            print(f"{event.step_id}: {event.type.removeprefix('step.')}")


async def main(order: Order) -> None:
    async with connect("memory://") as memory:
        task = await place(memory, order)
        async with asyncio.TaskGroup() as group:
            worker = group.create_task(crew.work(memory))
            await follow(task)
            worker.cancel()
        print(await task.result("notify"))
        await task.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("item")
    parser.add_argument("quantity", type=int)
    parser.add_argument("country")
    logging.getLogger("workmem_dist").addHandler(logging.NullHandler())  # TaskFailed names the cause
    try:
        asyncio.run(main(Order(**vars(parser.parse_args()))))
    except TaskFailed as failure:
        sys.exit(str(failure))
