"""Hands the invoices to the workers at WORKMEM_URL and prints their report: `python -m examples.crew.submit`."""

import asyncio
import sys

from workmem_dist import WorkmemError, connect

from .invoices import plan, start_reconciliation
from .ledger import generate


async def main() -> None:
    async with connect() as memory:
        task = await start_reconciliation(memory, plan(generate()))
        print(f"Submitted task {task.id}", flush=True)
        outcome = await task.wait()
    print(*outcome.results["mismatches"], f"Invoices checked: {outcome.facts['checked']}", sep="\n")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except WorkmemError as error:
        sys.exit(str(error))
