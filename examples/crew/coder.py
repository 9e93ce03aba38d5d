"""A coding agent on a thread. Its step's input is the project's folder, and `claim.deps` is its model."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from workmem_dist import Claim

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": keys},
        },
    }
    for name, description, keys in [
        ("read_file", "Read a file of the project.", ["path"]),
        ("write_file", "Replace a file's text.", ["path", "text"]),
        ("run_tests", "Run the project's tests.", []),
    ]
]


async def mend(claim: Claim) -> str:
    project = Path(claim.step.input)

    def inside(path: str) -> Path:
        if not (file := (project / path).resolve()).is_relative_to(project.resolve()):
            raise ValueError(f"{path} is outside the project")
        return file

    def run_tests() -> str:
        command = [sys.executable, "-B", "-m", "unittest"]
        return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=60, check=False).stderr

    tools: dict[str, Callable[..., object]] = {
        "read_file": lambda path: inside(path).read_text(encoding="utf-8"),
        "write_file": lambda path, text: inside(path).write_text(text, encoding="utf-8"),
        "run_tests": run_tests,
    }
    thread = claim.thread("openai", budget=30_000)
    while (reply := await thread.turn(lambda messages: claim.deps(messages, [*TOOLS, *thread.tools()]))).calls:
        await thread.run_tools(tools)
    return reply.text
