"""OpenAI's Responses."""

from collections.abc import Sequence

from workmem_dist.model.records import Call
from workmem_dist.threads.forms import Json, Result, Said, parsed


class Responses:
    def user(self, text: str, images: Sequence[Json] = ()) -> Json:
        return {"role": "user", "content": [{"type": "input_text", "text": text}, *images] if images else text}

    def said(self, response: Json) -> Said:
        items = response["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [
            Call(item["call_id"], item["name"], parsed(item.get("arguments")))
            for item in items
            if item["type"] == "function_call"
        ]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        # Reasoning that nothing follows, as in a reply that was cut off, is refused.
        kept = [] if all(item["type"] == "reasoning" for item in items) else items
        return Said(kept, text, calls, (response.get("usage") or {}).get("total_tokens"))

    def results(self, results: Sequence[Result]) -> list[Json]:
        items = []
        for call, text, _, images in results:
            output = [{"type": "input_text", "text": text}, *images] if images else text
            items.append({"type": "function_call_output", "call_id": call.id, "output": output})
        return items

    def is_image(self, block: Json) -> bool:
        return block.get("type") == "input_image"

    def tools(self, functions: Sequence[Json]) -> list[Json]:
        return [{"type": "function", **function, "strict": False} for function in functions]

    def mark_for_cache(self, messages: list[Json]) -> None:
        """It caches without marks."""
