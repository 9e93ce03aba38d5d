"""OpenAI's Chat Completions, which many other providers speak too."""

from collections.abc import Sequence

from workmem_dist.model.records import Call
from workmem_dist.threads.forms import Json, Result, Said, parsed


class Chat:
    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def said(self, response: Json) -> Said:
        # Fields of other providers, such as reasoning_content and extra_content, stay. Empty lists are refused.
        message = {key: value for key, value in response["choices"][0]["message"].items() if value not in (None, [])}
        calls = [
            Call(call["id"], call["function"]["name"], parsed(call["function"].get("arguments")))
            for call in message.get("tool_calls", ())
        ]
        content = message.get("content") or message.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        return Said(
            [message] if content or calls else [], text, calls, (response.get("usage") or {}).get("total_tokens")
        )

    def results(self, results: Sequence[Result]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": result.call.id, "content": result.text} for result in results]

    def tools(self, functions: Sequence[Json]) -> list[Json]:
        return [{"type": "function", "function": function} for function in functions]

    def mark_for_cache(self, messages: list[Json]) -> None:
        """It caches without marks."""
