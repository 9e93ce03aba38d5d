"""An OpenAI-compatible server on loopback, for chat completions and responses. A test's function is its model."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

PROMPT_TOKENS, REPLY_TOKENS = 100, 11
TOKENS_A_CALL = PROMPT_TOKENS + REPLY_TOKENS


class Call(NamedTuple):
    name: str
    args: dict


class Prompt(NamedTuple):
    """`text` is every message's content, and `results` that of the tool messages."""

    text: str
    results: list[str]
    tools: list[str]
    body: dict


class Model:
    def __init__(self):
        self.prompts = []
        self.respond = None
        self.url = None
        self._ids = itertools.count()

    def says(self, *replies):
        """Each reply is a text, a Call or a list of them."""
        self.prompts, script = [], iter(replies)
        self.respond = lambda _: next(script)

    def environment(self):
        quiet = {
            "CREWAI_DISABLE_TELEMETRY",
            "CREWAI_DISABLE_VERSION_CHECK",
            "OTEL_SDK_DISABLED",
            "OPENAI_AGENTS_DISABLE_TRACING",
        }
        silent = {"CREWAI_TRACING_ENABLED", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"}
        where = {"OPENAI_BASE_URL": self.url, "OPENAI_API_BASE": self.url, "OPENAI_API_KEY": "unused"}
        return dict.fromkeys(quiet, "true") | dict.fromkeys(silent, "false") | where | {"NO_PROXY": "127.0.0.1"}

    def reply_to(self, body):
        self.prompts.append(prompt := _prompt_of(body))
        reply = self.respond(prompt)
        text, calls = (reply, []) if isinstance(reply, str) else (None, [reply] if isinstance(reply, Call) else reply)
        calls = [(f"call_{next(self._ids)}", {"name": name, "arguments": json.dumps(args)}) for name, args in calls]
        return (_completion if "messages" in body else _response)(text, calls) | {"id": "r", "model": body["model"]}


def _prompt_of(body):
    """Refuses a call without its result, or the reverse, as a real server does."""
    items = body.get("messages") or body["input"]
    called, results = [], {}
    for item in items:
        called += [call["id"] for call in item.get("tool_calls") or ()]
        if item.get("type") == "function_call":
            called.append(item["call_id"])
        elif item.get("role") == "tool" or item.get("type") == "function_call_output":
            results[item.get("tool_call_id") or item["call_id"]] = _text_of(item)
    assert sorted(called) == sorted(results)  # Parallel calls may be answered in any order.
    text = "\n".join([body.get("instructions") or "", *map(_text_of, items)])
    return Prompt(
        text, list(results.values()), [tool.get("function", tool)["name"] for tool in body.get("tools") or ()], body
    )


def _text_of(item):
    content = item.get("content") or item.get("output") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _completion(text, calls):
    tool_calls = [{"id": id, "type": "function", "function": function} for id, function in calls]
    message = {"role": "assistant", "content": text} | ({"tool_calls": tool_calls} if calls else {})
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": REPLY_TOKENS, "total_tokens": TOKENS_A_CALL},
    }


def _response(text, calls):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
    output = [{"type": "function_call", "id": f"fc_{id}", "call_id": id, **function} for id, function in calls]
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": REPLY_TOKENS, "total_tokens": TOKENS_A_CALL}
    return {"object": "response", "created_at": 1, "status": "completed", "output": output or [message], "usage": usage}


@contextmanager
def scripted_model():
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                code, reply = 200, model.reply_to(body)
            except Exception as error:
                code, reply = 400, {"error": {"message": f"the script did not expect this call: {error!r}"}}
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield model
        server.shutdown()
