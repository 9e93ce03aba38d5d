"""Runs three support tickets in this process: `python -m examples.crew.solve_tickets`."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from workmem_dist import Memory, connect

from .support import crew, open_ticket, teach_procedures

TICKETS = [
    (4821, "Acme", "We were charged twice for the March invoice."),
    (4907, "Acme", "The April invoice was charged twice."),
    (4912, "Globex", "The April invoice was charged twice."),
]


async def solve(memory: Memory, number: int, customer: str, complaint: str) -> None:
    task = await open_ticket(memory, number, customer, complaint, retention=1)
    print(f"Ticket {number} from {customer}: {(await task.wait()).results['resolution']}")
    async for record in memory.export_records(f"customer:{customer}"):
        if record.task_id == task.id:
            print(f"  promoted to {record.scope} on {record.at:%Y-%m-%d}: {record.key}")
    async for event in memory.events():
        if event.type == "task.deleted" and event.task_id == task.id:
            print("  working memory deleted")
            break


async def main(folder: str) -> None:
    async with connect("memory://", long_term=f"sqlite:///{Path(folder, 'support.db')}") as memory:
        await teach_procedures(memory)
        async with asyncio.TaskGroup() as group:
            worker = group.create_task(crew.work(memory))
            for ticket in TICKETS:
                await solve(memory, *ticket)
            worker.cancel()


if __name__ == "__main__":
    with TemporaryDirectory(prefix="workmem-support-") as scratch:
        asyncio.run(main(scratch))
