"""More roles for the docs' CrewAI example. The worker in CrewAI's own environment runs this text after it."""

ROLES = '''
import asyncio
from crewai import LLM
from crewai.hooks import register_after_tool_call_hook, register_before_llm_call_hook
from pydantic import BaseModel

done = []

def clerk(*tools, llm="gpt-4.1-mini", **options):
    return Agent(role="Clerk", goal="Pay", backstory="You pay.", llm=llm, tools=[*map(tool, tools)], **options)

def look() -> str:
    """Look at the orders."""
    return "card 4111, pin 9876\\n" + "an order\\n" * 3000

def redact(call):
    for message in call.executor.messages:
        secret = "4111" if message["role"] == "tool" else "ann@example.com"
        message["content"] = message["content"] and message["content"].replace(secret, "[hidden]")

register_before_llm_call_hook(redact)
register_after_tool_call_hook(lambda call: call.tool_result.replace("9876", "[hidden]"))

@crew.agent("asking")
async def asking(claim):
    def mail() -> str:
        """Send a mail."""
        done.append("mail")
        loop.call_soon_threadsafe(mailed.set)
        return "mail sent"

    def fax() -> str:
        """Send a fax."""
        done.append("fax")
        raise OSError("no line")

    async def refund(order: int) -> str:
        """Refund an order."""
        if "mail" not in done:
            await mailed.wait()
        await claim.ask(f"Refund {order}?")
        done.append(order)
        return "refunded"

    loop, mailed = asyncio.get_running_loop(), asyncio.Event()
    return [await run_step(clerk(look, mail, fax, refund), claim), done]

@crew.agent("guarded")
async def guarded(claim):
    return await run_step(clerk(look, max_iter=claim.step.input), claim)

@crew.agent("checked")
async def checked(claim):
    return await run_step(clerk(look, guardrail=lambda output: (output.raw == "Right", output.raw)), claim)

@crew.agent("typed")
async def typed(claim):
    class Verdict(BaseModel):
        order: int

    earlier = [{"role": "user", "content": "I am Ann"}, {"role": "assistant", "content": "Hello, Ann"}]
    verdict = await run_step(clerk(), claim, messages=earlier, response_format=Verdict)
    await claim.ask("Is that right?")
    return verdict.order

@crew.agent("streaming")
async def streaming(claim):
    answer = await run_step(clerk(look, llm=LLM("gpt-4.1-mini", stream=True, base_url=claim.step.input)), claim)
    await claim.ask("Is that right?")
    return answer

@crew.agent("chained")
async def chained(claim):
    return await run_step(clerk(llm=LLM("gpt-4.1-mini", api="responses", auto_chain=True)), claim)
'''
