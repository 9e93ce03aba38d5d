"""A model that speaks each provider's format, in process or on loopback, and refuses what that provider refuses.

A test's function gives its replies.
"""

import itertools
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from scripted_formats import FORMATS, TOKENS_A_CALL, Request, Turn, seal
from scripted_rules import broken_rules


class Call(NamedTuple):
    name: str
    args: dict


class Prompt(NamedTuple):
    """`text` is every message's content, and `results` that of the tool messages."""

    text: str
    results: list[str]
    tools: list[str]
    body: dict


class Refused(Exception):
    pass


class Model:
    """`refused` names the rules that were broken. `lost` counts the replies that came back without their reasoning,
    which most providers let pass, and `kept` those that came back with it."""

    def __init__(self):
        self.url = None
        self._ids = itertools.count()
        self._reasoning = set()
        self.says()

    def says(self, *replies):
        """Each reply is a text, a Call, or a list of these."""
        self.prompts, self.refused, self.lost, self.kept, self.billed = [], [], 0, 0, 0
        script = iter(replies)
        self.respond = lambda _: next(script)

    def url_of(self, provider):
        """For openai, anthropic, gemini, or in OpenAI's chat format for deepseek, mistral and gemini-openai."""
        return f"{self.url.removesuffix('/v1')}/{provider}"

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

    def reply_to(self, body, provider="openai"):
        format = provider if provider in ("anthropic", "gemini") else "responses" if "input" in body else "openai"
        request = Request(provider, format, *FORMATS[format].read(body), body)
        if broken := broken_rules(request):
            self.refused += broken
            raise Refused(f"the request breaks these rules: {', '.join(broken)}")
        if thinks := _thinks(request):
            returned = [turn.reasoning in self._reasoning for turn in request.turns if turn.calls]
            self.kept += returned.count(True)
            self.lost += returned.count(False)
        self.prompts.append(prompt := _prompt_of(request))
        said = self.respond(prompt)
        said, id = said if isinstance(said, list) else [said], self._new_id()
        reasoning = FORMATS[format].prefixes(body)[-1] if format == "anthropic" else seal(id)
        self._reasoning.add(reasoning)
        self.billed += TOKENS_A_CALL
        text = "".join(part for part in said if isinstance(part, str))
        calls = [(self._new_id(), *part) for part in said if not isinstance(part, str)]
        return FORMATS[format].write(request, id, Turn("assistant", text, calls, (), reasoning if thinks else None))

    def _new_id(self):
        return f"c{next(self._ids):08}"


def _thinks(request):
    if request.provider == "openai":  # Its chat format returns no reasoning.
        return request.format == "responses" and not request.body["model"].startswith("gpt-4")
    return request.provider != "mistral"


def _prompt_of(request):
    texts = [text for turn in request.turns for text in (*(text for _, text in turn.results), turn.text) if text]
    results = [text for turn in request.turns for _, text in turn.results]
    return Prompt("\n".join(texts), results, [name for name, _, _ in request.tools], request.body)


@contextmanager
def scripted_model():
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):  # LlamaIndex asks Gemini for its limits.
            self.send(200, {"name": "models/gemini", "inputTokenLimit": 1_000_000, "outputTokenLimit": 8000})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "count_tokens" in self.path:  # And Claude for a count.
                return self.send(200, {"input_tokens": 1})
            try:
                code, reply = 200, model.reply_to(body, self.path.split("/")[1].replace("v1", "openai"))
            except Exception as error:
                why = str(error) if isinstance(error, Refused) else f"the script did not expect this call: {error!r}"
                code, reply = 400, {"error": {"code": 400, "type": "invalid_request_error", "message": why}}
            self.send(code, reply)

        def send(self, code, reply):
            with suppress(ConnectionError):  # Tests kill callers.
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
