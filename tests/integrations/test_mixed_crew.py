"""One task, served by three frameworks and an MCP client, each in a process of its own."""

import re
from contextlib import ExitStack

import pytest
from members import mcp_member, worker_for
from scripted_model import TOKENS_A_CALL, Call

from workmem_dist import Step

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(300)]
ROLES = {"finder": "langchain", "pricer": "crewai", "judge": "openai_agents"}


def respond(prompt):
    """Each answer needs what the framework before it left in the memory."""
    step = re.search(r"# Your step: (\w+)", prompt.text)[1]
    if step == "find":
        return "order 4217" if prompt.results else Call("memory_set_fact", {"key": "price", "value": 900})
    if step == "price":
        return "{} costs {}".format(*re.search(r"find: (order \d+).*price: (\d+)", prompt.text, re.DOTALL).groups())
    return "refund, as " + re.search(r"price: (order .*)", prompt.text)[1]


async def test_three_frameworks_and_an_mcp_client_share_a_task(memory, model, real_url, namespace, tmp_path):
    model.respond = respond
    steps = [
        Step("find", role="finder"),
        Step("price", role="pricer", after="find"),
        Step("judge", role="judge", after="price"),
        Step("sign", role="person", after="judge"),
    ]
    task = await memory.create_task("Settle the dispute", steps)
    with ExitStack() as workers:
        for role, adapter in ROLES.items():
            workers.enter_context(worker_for(adapter, tmp_path, real_url, namespace, model, role))
        async with mcp_member(real_url, namespace) as person:
            async for event in task.events():
                if (event.type, event.step_id) == ("step.ready", "sign"):
                    claim, context = await person.claim("person")
                    await person.call("complete_step", claim=claim, result=re.search("judge: (.*)", context)[1])
    assert (await task.wait()).results["sign"] == "refund, as order 4217 costs 900"
    snapshot = await task.snapshot()
    assert len({step.worker.split(":")[1] for step in snapshot.steps.values()}) == 4  # process ids
    assert snapshot.spent == 4 * TOKENS_A_CALL
