"""A crew that solves tickets by the company's procedures, and remembers each customer's tickets apart."""

import re

from workmem_dist import Claim, Crew, Memory, PermanentError, Step, Task

from .model import consult_model

PROCEDURES_SCOPE = "procedures"
PROCEDURES = {
    "refund procedure": "When charged twice or overcharged, refund the difference to the original card.",
    "password procedure": "When locked out, send a password reset link to the registered address.",
    "delivery procedure": "When a parcel is late, trace it and ship a replacement after five days.",
}
BUDGET = 800

STEPS = [
    Step("research", "Find the procedure, and this customer's earlier cases", role="researcher"),
    Step("resolution", "Resolve the ticket by the procedure", role="resolver", after=["research"]),
]

crew = Crew()


@crew.agent("researcher")
async def research(claim: Claim) -> dict[str, object]:
    complaint = await claim.get("complaint")
    procedures = await claim.recall(complaint, scope=PROCEDURES_SCOPE, limit=1)
    if not procedures:
        raise PermanentError("no procedure covers this ticket")
    # This reads all of the task's scopes, and no other customer's is among them.
    earlier = [record for record in await claim.recall(complaint) if record.scope != PROCEDURES_SCOPE]
    await claim.note(f"Followed the {procedures[0].key}; {len(earlier)} earlier cases")  # working memory only
    return {
        "procedure": procedures[0].value,
        "earlier": [f"{record.key} on {record.at:%Y-%m-%d}" for record in earlier],
    }


@crew.agent("resolver")
async def resolve(claim: Claim) -> str:
    found = await claim.result("research")
    await consult_model(claim, await claim.context(BUDGET))
    action = re.sub(r"^When [^,]*, ", "", found["procedure"])
    resolution = f"{await claim.get('complaint')} We will {action}"
    # The one thing worth keeping. A key for each ticket, so that a later one does not pass for its new version.
    await claim.set(f"ticket {await claim.get('ticket')}", resolution, promote=True)
    return " ".join([resolution, *(f"See also {case}." for case in found["earlier"])])


async def teach_procedures(memory: Memory) -> None:
    for name, procedure in PROCEDURES.items():
        await memory.remember(name, procedure, scope=PROCEDURES_SCOPE)


async def open_ticket(memory: Memory, number: int, customer: str, complaint: str, retention: float = 3600) -> Task:
    conversation = f"ticket-{number}"
    await memory.session(conversation).add("user", complaint)
    return await memory.create_task(
        complaint,
        STEPS,
        facts={"ticket": number, "complaint": complaint},
        scope=[f"customer:{customer}", PROCEDURES_SCOPE],
        session=conversation,
        retention=retention,
    )
