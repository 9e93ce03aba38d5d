"""The coding agent mends a small generated project: python -m examples.crew.mend_project [--model NAME]

With --model it needs the openai package and OPENAI_API_KEY, and runs the code that the model writes on this machine.
"""

import argparse
import asyncio
import json
import os
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workmem_dist import Crew, Step

from .coder import mend
from .model import SECONDS_PER_CALL

GOAL = "Make the tests of sums.py pass"
BROKEN = "def total(amounts):\n    # Refunds are negative, and count.\n    return sum(map(abs, amounts))\n"
TEST = """from unittest import TestCase

from sums import total


class Total(TestCase):
    def test_refund(self):
        self.assertEqual(total([5, -2]), 3)
"""
SCRIPT = [
    ("run_tests", {}),
    ("read_file", {"path": "sums.py"}),
    ("write_file", {"path": "sums.py", "text": BROKEN.replace("map(abs, amounts)", "amounts")}),
    ("run_tests", {}),
]
STALLED_TURN = 3


def plan(folder: Path) -> list[Step]:
    (folder / "sums.py").write_text(BROKEN, encoding="utf-8")
    (folder / "test_sums.py").write_text(TEST, encoding="utf-8")
    return [Step("mend", "Run the tests, and mend what fails", role="coder", input=str(folder))]


async def scripted_model(messages: list[Any], tools: list[Any]) -> dict[str, Any]:
    """If the variable STALL is set, one call never ends. The demo kills its worker there."""
    turn = 1 + sum(message["role"] == "assistant" for message in messages)
    await (
        asyncio.Event().wait() if turn == STALLED_TURN and os.environ.get("STALL") else asyncio.sleep(SECONDS_PER_CALL)
    )
    message: dict[str, Any] = {"role": "assistant"}
    if turn <= len(SCRIPT):
        name, args = SCRIPT[turn - 1]
        function = {"name": name, "arguments": json.dumps(args)}
        message["tool_calls"] = [{"id": f"call{turn}", "type": "function", "function": function}]
    else:
        message["content"] = f"The tests end with: {messages[-1]['content'].split()[-1]}"
    return {"choices": [{"message": message}]}


def crew_with(model: Any) -> Crew:
    crew = Crew(lifespan=lambda: nullcontext(model))
    crew.agent("coder")(mend)
    return crew


def real_model(name: str) -> Any:
    from openai import OpenAI

    client = OpenAI()
    return lambda messages, tools: client.chat.completions.create(model=name, messages=messages, tools=tools)


crew = crew_with(scripted_model)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an OpenAI model's name; without it, a script stands in")
    name = parser.parse_args().model
    with TemporaryDirectory(prefix="workmem-project-") as folder:
        outcome = (crew_with(real_model(name)) if name else crew).run(GOAL, plan(Path(folder)))
        print(outcome.results["mend"], Path(folder, "sums.py").read_text(encoding="utf-8"), sep="\n\n")
