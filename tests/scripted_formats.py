"""The four formats: each reads a request as turns, and writes a reply with its reasoning and its usage."""

import base64
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

PROMPT_TOKENS, REPLY_TOKENS = 100, 11
CACHED_TOKENS, THINKING_TOKENS = 90, 7  # Parts of those two, which some providers count apart.
TOKENS_A_CALL = PROMPT_TOKENS + REPLY_TOKENS


class Turn(NamedTuple):
    """`calls` are (id, name, args), and `results` are (id, text). Gemini's go by name in place of id."""

    role: str
    text: str = ""
    calls: Sequence = ()
    results: Sequence = ()
    reasoning: str | None = None


class Request(NamedTuple):
    """`tools` are (name, schema, is_strict)."""

    provider: str
    format: str
    turns: list[Turn]
    tools: list[tuple]
    body: dict


def bare(value):
    """A copy without Claude's cache marks."""
    return json.loads(
        json.dumps(value), object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"}
    )


def seal(value):
    return base64.b64encode(
        hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24].encode()
    ).decode()


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def _functions(body, schema="parameters"):
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    return [(tool["name"], tool.get(schema) or {}, tool.get("strict")) for tool in tools if "name" in tool]


class Chat:
    history = "messages"

    def read(self, body):
        return [self._turn(message) for message in body["messages"]], _functions(body)

    def _turn(self, message):
        text, made = _text(message.get("content")), message.get("tool_calls") or ()
        if message["role"] == "tool":
            return Turn("tool", results=[(message["tool_call_id"], text)])
        google = made[0].get("extra_content", {}).get("google", {}) if made else {}
        calls = [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in made]
        return Turn(message["role"], text, calls, (), message.get("reasoning_content", google.get("thought_signature")))

    def write(self, request, id, reply):
        made = [
            {"id": call, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for call, name, args in reply.calls
        ]
        message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": made} if made else {})
        if request.provider == "deepseek":
            message["reasoning_content"] = reply.reasoning
        elif made and reply.reasoning:
            made[0]["extra_content"] = {"google": {"thought_signature": reply.reasoning}}
        return {
            "id": id,
            "object": "chat.completion",
            "created": 1,
            "model": request.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}],
            "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": REPLY_TOKENS, "total_tokens": TOKENS_A_CALL},
        }


class Responses:
    history = "input"

    def read(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        turns = [Turn("system", body.get("instructions") or "")]
        for turn in map(self._turn, items):
            if turn.role == turns[-1].role == "assistant":  # One reply is several items.
                last = turns.pop()
                calls = [*last.calls, *turn.calls]
                turn = Turn("assistant", last.text + turn.text, calls, (), last.reasoning or turn.reasoning)
            turns.append(turn)
        return turns, _functions(body)

    def _turn(self, item):
        match item.get("type"):
            case "reasoning":
                return Turn("assistant", reasoning=item["id"].removeprefix("rs_"))
            case "function_call":
                return Turn("assistant", calls=[(item["call_id"], item["name"], item["arguments"])])
            case "function_call_output":
                return Turn("tool", results=[(item["call_id"], _text(item["output"]))])
        return Turn(item["role"], _text(item["content"]))

    def write(self, request, id, reply):
        thought = {"type": "reasoning", "id": f"rs_{reply.reasoning}", "summary": [], "encrypted_content": "sealed"}
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": content}
        output = [thought] * bool(reply.reasoning) + [message] * bool(reply.text or not reply.calls)
        output += [
            {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name, "arguments": json.dumps(args)}
            for call, name, args in reply.calls
        ]
        return {
            "id": f"resp_{id}",
            "object": "response",
            "created_at": 1,
            "model": request.body["model"],
            "status": "completed",
            "output": output,
            "usage": {
                "input_tokens": PROMPT_TOKENS,
                "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
                "output_tokens": REPLY_TOKENS,
                "output_tokens_details": {"reasoning_tokens": THINKING_TOKENS * bool(reply.reasoning)},
                "total_tokens": TOKENS_A_CALL,
            },
        }


class Messages:
    history = "messages"

    def read(self, body):
        turns = [Turn("system", _text(body.get("system"))), *map(self._turn, body["messages"])]
        return turns, _functions(body, "input_schema")

    def _turn(self, message):
        def blocks(type):
            return [block for block in _blocks(message["content"]) if block["type"] == type]

        calls = [(use["id"], use["name"], use["input"]) for use in blocks("tool_use")]
        results = [(result["tool_use_id"], _text(result.get("content"))) for result in blocks("tool_result")]
        signature = next((block["signature"] for block in blocks("thinking")), None)
        return Turn(message["role"], _text(message["content"]), calls, results, signature)

    def prefixes(self, body):
        """The seal of all that stands before each message, and then of the whole. A string is one text block."""
        body = bare(body)
        seals = [seal([_blocks(body.get("system") or []), body.get("tools") or []])]
        for message in body["messages"]:
            seals.append(seal([seals[-1], message["role"], _blocks(message["content"])]))
        return seals

    def write(self, request, id, reply):
        content = [{"type": "thinking", "thinking": "Let me think.", "signature": reply.reasoning}]
        content += [{"type": "text", "text": reply.text}] * bool(reply.text)
        content += [{"type": "tool_use", "id": call, "name": name, "input": args} for call, name, args in reply.calls]
        cached = CACHED_TOKENS * (bare(request.body) != request.body)
        usage = {"input_tokens": PROMPT_TOKENS - cached, "cache_read_input_tokens": cached}
        return {
            "id": f"msg_{id}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": usage | {"output_tokens": REPLY_TOKENS},
        }


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Contents:
    history = "contents"

    def read(self, body):
        system = Turn("system", _text(body.get("systemInstruction", {}).get("parts")))
        declared = [each for tool in body.get("tools") or () for each in tool.get("functionDeclarations", ())]
        return [system, *map(self._turn, body["contents"])], _functions({"tools": declared})

    def _turn(self, content):
        parts = content["parts"]
        made = [part for part in parts if "functionCall" in part]
        calls = [(call["name"], call["name"], call.get("args")) for call in (part["functionCall"] for part in made)]
        given = [part["functionResponse"] for part in parts if "functionResponse" in part]
        results = [(each.get("name"), "\n".join(map(str, each["response"].values()))) for each in given]
        role, text = content["role"].replace("model", "assistant"), _text(p for p in parts if not p.get("thought"))
        return Turn(role, text, calls, results, made[0].get("thoughtSignature") if made else None)

    def write(self, request, id, reply):
        calls = [{"functionCall": {"id": call, "name": name, "args": args}} for call, name, args in reply.calls]
        said = [{"text": reply.text}] * bool(reply.text or not calls)
        (calls or said)[0]["thoughtSignature"] = reply.reasoning
        parts = [{"text": "Let me think.", "thought": True}, *said, *calls]
        return {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "modelVersion": "gemini-3-flash-preview",
            "usageMetadata": {
                "promptTokenCount": PROMPT_TOKENS,
                "candidatesTokenCount": REPLY_TOKENS - THINKING_TOKENS,
                "thoughtsTokenCount": THINKING_TOKENS,
                "totalTokenCount": TOKENS_A_CALL,
            },
        }


FORMATS = {"openai": Chat(), "responses": Responses(), "anthropic": Messages(), "gemini": Contents()}
