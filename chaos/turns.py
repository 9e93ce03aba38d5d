"""A step's paid work: a memo, and a thread with a scripted model."""

from collections.abc import Callable
from typing import Any

from chaos.plans import CONTEXT_BUDGET
from workmem_dist import Claim

Log = Callable[..., None]


async def take_turns(claim: Claim, value: int, run: str, log: Log) -> None:
    """Adds `value` to the fact "paid" twice. It logs when each piece of work is paid for, and when it is kept."""

    async def add(name: str) -> None:
        log("paid", work=name)
        await claim.increment("paid", value)

    async def tool() -> str:
        await add("tool")
        return f"result of {run}"

    async def send(messages: list[Any]) -> dict[str, Any]:
        log("paid", work="turn")
        call = {"type": "tool_use", "id": "t", "name": "add", "input": {}}
        return {"content": [{"type": "text", "text": f"reply to {run}"}, call]}

    await claim.memo("add", lambda: add("memo"))
    log("kept", work="memo")
    thread = claim.thread("anthropic", budget=2 * CONTEXT_BUDGET)
    await thread.turn(send)
    log("kept", work="turn")
    await thread.run_tools({"add": tool})
    log("kept", work="tool")
