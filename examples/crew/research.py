"""A planner, researchers, a critic and a writer answer a question from a folder of text files.

python -m examples.crew.research FOLDER "QUESTION" --model NAME, with OPENAI_BASE_URL and OPENAI_API_KEY set
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI, OpenAIError

from examples.crew.chat import Chat, object_of
from examples.crew.library import Library, Passage
from workmem_dist import Claim, Crew, InvalidPlan, Step, WorkmemError, parse_plan, plan_schema

PASSAGES_A_SEARCH = 4
MOST_QUESTIONS = 4
PLAN_TOKENS, ANSWER_TOKENS = 400, 48
ANSWER = object_of(answer={"type": "string"})
PLAN = [
    Step("plan", "Split the goal into simple questions", role="planner"),
    Step("review", "Check the findings", role="critic", after=["plan"]),
    Step("write", "Answer the goal", role="writer", after=["review"]),
]
HOW_TO_PLAN = (
    f"Split the goal into one to {MOST_QUESTIONS} simple questions, with the ids 1, 2 and so on. "
    "In a later question, write #1 for the answer to question 1, and list 1 in its after."
)


@dataclass
class Desk:
    """What every agent works with."""

    chat: Chat
    library: Library
    budget: int

    async def consult(self, claim: Claim, closing: str, schema: dict[str, Any], most: int, query: str = "") -> str:
        context = await claim.context(self.budget, query=query or None, exclude=["question"], closing=closing)
        async with claim.spend(2 * context.tokens + most) as spent:
            reply, spent.actual = await self.chat.reply(context.text, schema, most)
        return reply

    async def read(self, claim: Claim, passages: Iterable[Passage], question: str) -> str:
        for passage in passages:
            await claim.note(passage.text, kind="tool", name="lookup", args={"source": passage.source})
        return answer_in(await self.consult(claim, asking(question), ANSWER, ANSWER_TOKENS, question))


async def plan(claim: Claim) -> str:
    schema = plan_schema(["researcher"])
    schema["properties"]["steps"] |= {"minItems": 1, "maxItems": MOST_QUESTIONS}
    reply = await claim.deps.consult(claim, HOW_TO_PLAN, schema, PLAN_TOKENS)
    try:
        steps = parse_plan(reply, roles=["researcher"], known=[step.id for step in PLAN])
        await claim.add_steps(steps, before=["review"])
    except InvalidPlan:
        if claim.attempt == 1:
            raise  # The next attempt's context shows the faults.
        steps = [Step("1", await claim.get("question"), role="researcher")]
        await claim.add_steps(steps, before=["review"])
    return f"{len(steps)} questions"


async def research(claim: Claim) -> dict[str, str]:
    findings = _findings(await claim.inputs())
    question = filled_in(claim.step.instruction, {id: found["answer"] for id, found in findings.items()})
    # The best passage goes last, where a context keeps most. A step that was sent back looks further.
    passages = reversed(claim.deps.library.search(question, PASSAGES_A_SEARCH * claim.attempt))
    return {"question": question, "answer": await claim.deps.read(claim, passages, question)}


async def review(claim: Claim) -> list[dict[str, str]]:
    findings = _findings(await claim.inputs())
    if claim.attempt == 1:  # One round is all that it gets.
        schema = object_of(wrong={"type": "string", "enum": ["none", *findings]}, why={"type": "string"})
        reply = await claim.deps.consult(
            claim, "Which result does not answer its question, if any? Say why.", schema, 150
        )
        with suppress(ValueError):  # A reply that was cut off is no verdict.
            if (verdict := json.loads(reply))["wrong"] in findings:
                await claim.redo(verdict["wrong"], verdict["why"])
    return list(findings.values())


async def write(claim: Claim) -> str:
    return answer_in(await claim.deps.consult(claim, asking(await claim.get("question")), ANSWER, ANSWER_TOKENS))


def crew_at(desk: Desk) -> Crew:
    crew = Crew(lifespan=lambda: nullcontext(desk))
    for role, agent in {"planner": plan, "researcher": research, "critic": review, "writer": write}.items():
        crew.agent(role)(agent)
    return crew


def filled_in(question: str, answers: Mapping[str, str]) -> str:
    return re.sub(r"#(\w+)", lambda mark: answers.get(mark[1], mark[0]), question)


def asking(question: str) -> str:
    return f"Question: {' '.join(question.split())}\nAnswer in a few words."


def answer_in(reply: str) -> str:
    """A reply that ran out of tokens is no JSON, but may still start with the answer."""
    try:
        return str(json.loads(reply)["answer"])
    except (ValueError, KeyError, TypeError):
        return re.sub(r'^\s*\{\s*"answer"\s*:\s*"', "", reply)


def _findings(results: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    return {id: result for id, result in results.items() if isinstance(result, dict)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question from a folder of .txt and .md files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--budget", type=int, default=1000, help="tokens of context for each call")
    given = parser.parse_args()
    try:
        desk = Desk(Chat(AsyncOpenAI(), given.model), Library.of(given.folder), given.budget)
        outcome = crew_at(desk).run(given.question, PLAN, facts={"question": given.question})
    except (ValueError, OpenAIError, WorkmemError) as error:
        sys.exit(f"error: {error}")
    for finding in outcome.results["review"]:
        print(json.dumps(finding, ensure_ascii=False))
    print(json.dumps({"answer": outcome.results["write"]}, ensure_ascii=False))


if __name__ == "__main__":
    main()
