"""One step talks with the customer from a ticket's first message to its close, and holds no worker in between."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from examples.crew.payments import transfer
from examples.crew.support import PROCEDURES_SCOPE
from workmem_dist import Claim, Crew, Memory, Reply, Step, Task

Messages = list[dict[str, Any]]
# Takes OpenAI's chat messages and a function to call with each piece of text, and gives the whole response.
Model = Callable[[Messages, Callable[[str], Awaitable[None]]], Awaitable[dict[str, Any]]]

STEP = "chat"
APPROVERS = ("supervisor", "manager")
FOLLOW_UP = "Is there anything else that I can do for you?"
BUDGET = 8000


@dataclass
class Desk:
    """The waits are in seconds."""

    model: Model
    escalate_after: float
    follow_up_after: float


class Conversation:
    """Each line of the chat has a name that is the same in every attempt, so that the page can replace its text."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.desk: Desk = claim.deps
        self.thread = claim.thread("openai", budget=BUDGET)
        self.heard: list[str] = []
        self.turns = 0

    async def run(self) -> str:
        text = self.claim.step.input
        while text:
            await self.hear(text)
            answer = await self.answer()
            text = await self.next_message()
        await self.claim.set(f"ticket {self.claim.task_id}", f"{self.heard[0]} {answer}", promote=True)
        return answer

    async def hear(self, text: str) -> None:
        self.heard.append(text)
        await self.say(f"message {len(self.heard)}", "customer", text)
        await self.thread.add(text)

    async def answer(self) -> str:
        while (reply := await self.turn()).calls:
            await self.thread.run_tools({"look_up": self.look_up, "refund": self.refund})
            while text := await self.claim.receive("message", timeout=0):  # The customer steers.
                await self.hear(text)
        return reply.text

    async def turn(self) -> Reply:
        self.turns += 1
        write = partial(self.write, f"turn {self.turns}", "agent")

        async def send(messages: Messages) -> dict[str, Any]:
            await write("")  # Clears what a dead attempt wrote here, even if this reply has no text.
            return await self.desk.model(messages, write)

        return await self.thread.turn(send)

    async def next_message(self) -> Any:
        """None if the customer is silent, even after a follow-up."""
        if text := await self.claim.receive("message", timeout=self.desk.follow_up_after):
            return text
        await self.say(f"follow-up {self.turns}", "agent", FOLLOW_UP)
        return await self.claim.receive("message", timeout=self.desk.follow_up_after)

    async def look_up(self, problem: str) -> str:
        """`recall` reaches only the task's scopes, and no other customer's is among them."""
        procedures = await self.claim.recall(problem, scope=PROCEDURES_SCOPE, limit=1)
        earlier = [record for record in await self.claim.recall(problem) if record.scope != PROCEDURES_SCOPE]
        found = [f"Our rule is: {record.value}" for record in procedures] or ["No procedure covers this."]
        return " ".join([*found, *(f"See also your {record.key} of {record.at:%Y-%m-%d}." for record in earlier)])

    async def refund(self, euros: int) -> str:
        name = f"refund {self.turns} of {euros}"
        for approver in APPROVERS:
            question = f"For the {approver}: refund {euros} EUR? (request {self.turns})"
            await self.say(f"{name} {approver}", "approval", question)
            approved = await self.claim.ask(question, timeout=self.desk.escalate_after)
            if approved is True:
                await self.claim.once(name, partial(transfer, -Decimal(euros)))
                return f"The {approver} agreed, and {euros} EUR are on their way."
            if approved is not None:
                return f"The {approver} refused the refund."
        return "Nobody was there to approve the refund, so it was not made."

    async def say(self, line: str, who: str, text: str) -> None:
        """A whole line. As a memo, it is not sent again each time that the step wakes."""
        await self.claim.memo(line, partial(self.write, line, who, text))

    async def write(self, line: str, who: str, text: str) -> None:
        await self.claim.emit({"line": line, "who": who, "text": text})


def crew_at(desk: Desk) -> Crew:
    crew = Crew(lifespan=lambda: nullcontext(desk))

    @crew.agent("support")
    async def chat(claim: Claim) -> str:
        return await Conversation(claim).run()

    return crew


async def open_ticket(memory: Memory, id: str, customer: str, text: str) -> Task:
    """What the ticket promotes goes to the customer's records and session, where their next ticket finds it."""
    scope = f"customer:{customer}"
    step = Step(STEP, "Help the customer by our procedures", role="support", input=text)
    return await memory.create_task(text, [step], id=id, scope=[scope, PROCEDURES_SCOPE], session=scope)
