"""Stands where a real chat streams from its model. It decides by rule, so it needs no key."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from .agent import Messages

SECONDS_A_WORD = 0.08


async def scripted(messages: Messages, write: Callable[[str], Awaitable[None]]) -> dict[str, Any]:
    # The first message is the context. Its goal is the complaint, and the rest may tell of earlier tickets.
    complaint = messages[0]["content"].partition("\n# Your step")[0].removeprefix("# Goal\n")
    text, call = _decide([{"role": "user", "content": complaint}, *messages[1:]])
    for word in re.findall(r"\S+\s*", text):
        await write(word)
        await asyncio.sleep(SECONDS_A_WORD)
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if call:
        message["tool_calls"] = [{"id": f"call{len(messages)}", "type": "function", "function": call}]
    return {"choices": [{"message": message}]}


def _decide(messages: Messages) -> tuple[str, dict[str, str] | None]:
    """Looks up each new problem, and then asks to refund the last amount that the customer named."""
    answers = [
        n for n, message in enumerate(messages) if message["role"] == "assistant" and "tool_calls" not in message
    ]
    recent = messages[answers[-1] + 1 :] if answers else messages
    said = " ".join(message["content"] for message in recent if message["role"] == "user")
    results = [message["content"] for message in recent if message["role"] == "tool"]
    if not results:
        return "Thank you. Give me a moment, and I will look up what we can do.", _call("look_up", problem=said)
    if len(results) == 1 and (amounts := re.findall(r"(?<![\d.,])(\d{1,6}) ?EUR", said)):
        return f"{results[0]} I will ask to refund {amounts[-1]} EUR.", _call("refund", euros=int(amounts[-1]))
    return results[-1], None


def _call(name: str, **args: object) -> dict[str, str]:
    return {"name": name, "arguments": json.dumps(args)}
