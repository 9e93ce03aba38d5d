"""A real model on MuSiQue's questions and their given steps: our contexts beside a trimmed history.

python -m benchmarks.musique QUESTIONS.jsonl --model NAME, with OPENAI_BASE_URL and OPENAI_API_KEY set
"""

import argparse
import asyncio
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import tiktoken
from openai import AsyncOpenAI

from examples.crew.chat import Chat
from examples.crew.library import Library, Passage
from examples.crew.research import ANSWER, ANSWER_TOKENS, PASSAGES_A_SEARCH, Desk, answer_in, asking, crew_at, filled_in
from workmem_dist import Claim, Step


class DeskWithoutClosing(Desk):
    async def consult(self, claim: Claim, closing: str, schema: dict[str, Any], most: int, query: str = "") -> str:
        return await super().consult(claim, "", schema, most, query)


async def with_contexts(desk: Desk, question: str, steps: list[Step]) -> list[str]:
    """Each step's answer, and then the final one."""
    final = Step("write", "Answer the goal", role="writer", after=[step.id for step in steps])
    run = crew_at(desk).arun(question, [*steps, final], url="memory://", facts={"question": question}, concurrency=1)
    results = (await run).results
    return [*(results[step.id]["answer"] for step in steps), results["write"]]


async def with_history(desk: Desk, question: str, steps: list[Step]) -> list[str]:
    """One transcript. The goal and the closing question always stay, with as many of the newest messages as fit."""
    encode = tiktoken.get_encoding("o200k_base").encode
    history: list[str] = []

    async def answer(asked: str) -> str:
        prompts = ("\n".join([f"Goal: {question}", *history[n:], asking(asked)]) for n in range(len(history) + 1))
        prompt = next(prompt for prompt in prompts if len(encode(prompt)) <= desk.budget)
        reply = answer_in((await desk.chat.reply(prompt, ANSWER, ANSWER_TOKENS))[0])
        history.append(f"Question: {asked}\nAnswer: {reply}")
        return reply

    answers: dict[str, str] = {}
    for step in steps:
        asked = filled_in(step.instruction, answers)
        history += (f"{source}: {text}" for source, text in reversed(desk.library.search(asked, PASSAGES_A_SEARCH)))
        answers[step.id] = await answer(asked)
    return [*answers.values(), await answer(question)]


def worded(question: str) -> str:
    """MuSiQue gives some steps as `subject >> relation`."""
    return re.sub(r"(.*) >> (.*)", r"What is the \2 of \1?", question)


def words(text: str) -> str:
    kept = (word for word in re.findall(r"\w+", text.casefold()) if word not in ("a", "an", "the"))
    return f" {' '.join(kept)} "


def score(item: dict[str, Any], answers: list[str]) -> Counter[str]:
    right = [words(text) for text in (item["answer"], *item["answer_aliases"])]
    *found, final = map(words, answers)
    steps = [words(step["answer"]) in text for step, text in zip(item["question_decomposition"], found, strict=True)]
    return Counter(
        exact=final in right, holds=any(text in final for text in right), steps_right=sum(steps), steps=len(steps)
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="MuSiQue's JSON Lines, with question_decomposition")
    parser.add_argument("--model", required=True)
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--budget", type=int, default=400)
    given = parser.parse_args()
    items = [json.loads(line) for line in given.questions.read_bytes().splitlines()[: given.count]]
    ways = {
        "Contexts": (Desk, with_contexts),
        "Trimmed history": (Desk, with_history),
        "Contexts without a closing": (DeskWithoutClosing, with_contexts),
    }
    print("| Prompt | Exact answers | Answers that hold the right one | Steps that do | Prompt tokens |")
    print("|---|--:|--:|--:|--:|")
    for name, (kind, run) in ways.items():
        chat, total = Chat(AsyncOpenAI(), given.model), Counter[str]()
        for item in items:
            library = Library(Passage(each["title"], each["paragraph_text"]) for each in item["paragraphs"])
            steps = [
                Step(str(n), worded(step["question"]), role="researcher", after=re.findall(r"#(\d+)", step["question"]))
                for n, step in enumerate(item["question_decomposition"], 1)
            ]
            total.update(score(item, await run(kind(chat, library, given.budget), item["question"], steps)))
        shares = [f"{total[part]} of {len(items)}" for part in ("exact", "holds")]
        cells = [name, *shares, f"{total['steps_right']} of {total['steps']}", f"{chat.prompt_tokens:,}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
