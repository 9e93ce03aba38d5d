"""A model in each provider's format that refuses what loses reasoning or leaves a call unanswered."""

import hashlib
import json

TOKENS = 1000


def bare(messages):
    return json.loads(
        json.dumps(messages), object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"}
    )


def seal(messages):
    return hashlib.sha256(json.dumps(bare(messages), sort_keys=True).encode()).hexdigest()[:16]


def openai(text, calls, signature):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    message = {"role": "assistant", "content": text, "reasoning_content": signature}
    message |= {"tool_calls": made} if made else {}
    return [message], {"choices": [{"message": message}], "usage": {"total_tokens": TOKENS}}


def responses(text, calls, signature):
    items = [{"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": signature}]
    items += [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    items += [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
        for id, name, args in calls
    ]
    return items, {"output": items, "usage": {"total_tokens": TOKENS}}


def anthropic(text, calls, signature):
    blocks = [{"type": "thinking", "thinking": "", "signature": signature}, {"type": "text", "text": text}]
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": TOKENS - 100}
    return [{"role": "assistant", "content": blocks}], {"content": blocks, "usage": usage}


def gemini(text, calls, signature):
    parts = [{"text": "hidden", "thought": True}, {"text": text, "thoughtSignature": signature}]
    parts += [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in calls]
    content = {"role": "model", "parts": parts}
    return [content], {"candidates": [{"content": content}], "usageMetadata": {"totalTokenCount": TOKENS}}


FORMATS = {form.__name__: form for form in (openai, responses, anthropic, gemini)}


class Model:
    """`script(number)` gives the text and the calls of each reply."""

    def __init__(self, format, script):
        self.form, self.script, self.requests, self._replies = FORMATS[format], script, [], {}

    async def __call__(self, messages):
        messages = bare(messages)
        last = messages[-1]
        assert last.get("role") in ("user", "tool") or last.get("type") == "function_call_output"
        place = 1
        while place < len(messages):
            if seal(messages[:place]) in self._replies:  # Its reasoning is bound to all that came before it.
                said, ids = self._replies[seal(messages[:place])]
                assert messages[place : place + len(said)] == said
                place += len(said)
                assert all(f'"{id}"' in json.dumps(messages[place : place + len(ids)]) for id in ids)
            else:
                assert messages[place].get("role") not in ("assistant", "model"), "a reply follows another prefix"
                place += 1
        text, calls = self.script(len(self.requests))
        calls = [(f"id{len(self.requests)}x{n}", *call) for n, call in enumerate(calls)]
        said, response = self.form(text, calls, seal(messages))
        self._replies[seal(messages)] = bare(said), [call[0] for call in calls]
        self.requests.append(messages)
        return response
