"""Replies in JSON from any OpenAI-compatible endpoint."""

from dataclasses import dataclass
from typing import Any

from openai import AsyncOpenAI

SYSTEM = "You answer questions from the text that you are given, in a few words."


@dataclass
class Chat:
    """`prompt_tokens` adds up what the endpoint reported."""

    client: AsyncOpenAI
    model: str
    prompt_tokens: int = 0

    async def reply(self, prompt: str, schema: dict[str, Any], most_tokens: int) -> tuple[str, int | None]:
        """The text, and the tokens that the call used."""
        done = await self.client.chat.completions.create(
            model=self.model,
            messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}],
            max_completion_tokens=most_tokens,
            temperature=0,
            response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}},
        )
        self.prompt_tokens += done.usage.prompt_tokens if done.usage else 0
        return done.choices[0].message.content or "", done.usage.total_tokens if done.usage else None


def object_of(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
