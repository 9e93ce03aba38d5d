"""The agents that began the saved tasks under format 1, and that finish them today.

A step's role is its task's id, so that tasks can be worked one at a time. Its instruction names its function.
"""

from workmem_dist import PermanentError, Retry, Step

DECADES = 50 * 365 * 86_400
WIDE = 120
PARTS = 300
GROWTH = 1200


def bulky(word):
    return "".join(f"{word} {number % 50} é€\t" for number in range(3000))


def step(task_id, id, does="echo", **options):
    return Step(id, does, role=task_id, timeout=DECADES, **options)


class Agents:
    """`effects` lists each call to the world outside as [task, step, idempotency key], and `ran` each attempt."""

    def __init__(self):
        self.effects, self.ran = [], []
        self.line_is_down = False

    async def handle(self, claim):
        self.ran.append((claim.task_id, claim.step.id))
        return await getattr(self, claim.step.instruction)(claim)

    async def echo(self, claim):
        return claim.step.input

    async def gather(self, claim):
        return sum(result or 0 for result in (await claim.inputs()).values())

    async def convert(self, claim):
        amount = 100 * await claim.get(f"rate:{claim.step.id}")
        await claim.increment("total", amount)
        await claim.append("lines", [claim.step.id, amount])
        await claim.note(f"converted {claim.step.id}", kind="tool", name="rates", args={"n": 100}, call_id="call-1")
        return amount

    async def add_digit(self, claim):
        await claim.update("digits", lambda number: number * 10 + claim.step.input)

    async def report(self, claim):
        await claim.context(2000)
        await claim.note("adding up", key="progress")
        await claim.context(1000, query="total", closing="Write the report.")
        await claim.constrain("Use euros", met=True)
        await claim.set("conclusion", f"The invoices come to {await claim.get('total')}", promote=True)
        return await claim.get("total")

    async def double_all(self, claim):
        values = [await claim.get(f"in:{number}") for number in range(WIDE)]
        for number, value in enumerate(values):
            await claim.set(f"out:{number}", 2 * value)
        return sum(values)

    async def read_last(self, claim):
        return await claim.get(f"out:{WIDE - 1}")

    async def copy_text(self, claim):
        await claim.note(bulky("note"), kind="tool", name="fetch", args={"page": bulky("args")})
        await claim.set("copy", await claim.get("text"))
        await claim.append("pages", bulky("page"))
        await claim.context(30_000)
        return claim.step.input + await claim.get("text")

    async def divide(self, claim):
        if not (divisor := await claim.get("divisor")):
            raise PermanentError("cannot divide by zero")
        return 12 // divisor

    async def spend(self, claim):
        async with claim.spend(60):
            return 60

    async def interview(self, claim):
        return [await claim.ask(question) for question in claim.step.input]

    async def try_twice(self, claim):
        receipt = await self._act(claim)
        if claim.attempt == 1:
            raise Retry(after=1)
        return receipt

    async def count(self, claim):
        await claim.set("count", await claim.get("count") + 1)

    async def charge(self, claim):
        return [await claim.get("price"), await self._act(claim)]

    async def mail(self, claim):
        return [await claim.get("price"), await self._act(claim, idempotent=True)]

    async def plan(self, claim):
        size, factor = await claim.get("size")
        parts = [step(claim.task_id, f"part{n}", input=factor if n < 3 else 1) for n in range(size)]
        await claim.add_steps(parts, before=["sum"])

    async def draft(self, claim):
        return "Short." if "Make it shorter" in (await claim.context(1000)).text else "A long first draft."

    async def review(self, claim):
        if (await claim.inputs())["draft"] != "Short.":
            await claim.redo("draft", "Make it shorter")
            return "rejected"
        return "approved"

    async def _act(self, claim, idempotent=False):
        def call(key):
            self.effects.append([claim.task_id, claim.step.id, key])
            if self.line_is_down:
                raise ConnectionError("no reply")
            return f"receipt {key}"

        return await claim.once("act", call, idempotent=idempotent)
