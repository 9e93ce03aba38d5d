"""CrewAI agents, in one worker: replay, hooks, guardrails, streaming and the caller's messages."""

import json
import threading
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from crewai_roles import ROLES
from members import worker_for
from scripted_model import TOKENS_A_CALL, Call

from workmem_dist import NotFound, Step, TaskFailed, sync

pytestmark = pytest.mark.xdist_group("crewai")
LOOK, FIND = Call("look", {}), Call("memory_search", {"query": "card"})


@pytest.fixture(scope="module")
def memory(real_url, model, tmp_path_factory):
    namespace = uuid.uuid4().hex
    worker = worker_for("crewai", tmp_path_factory.mktemp("crewai"), real_url, namespace, model, more=ROLES)
    with worker, sync.connect(real_url, namespace=namespace) as memory:
        yield memory


@pytest.fixture
def streaming_url(model):
    """Passes requests to the scripted model, and gives each reply as a stream, with its usage only if asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert body.pop("stream")
            wants_usage = body.pop("stream_options", {}).get("include_usage")
            url = model.environment()["OPENAI_BASE_URL"] + "/chat/completions"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                url, json.dumps(body).encode()
            ) as sent:
                reply = json.load(sent)
            (choice,), usage = reply.pop("choices"), reply.pop("usage")
            for index, call in enumerate(choice["message"].get("tool_calls") or ()):
                call["index"] = index
            chunks = [{"choices": [{"index": 0, "delta": choice["message"], "finish_reason": choice["finish_reason"]}]}]
            chunks += [{"choices": [], "usage": usage}] if wants_usage else []
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(
                    f"data: {json.dumps(reply | chunk | {'object': 'chat.completion.chunk'})}\n\n".encode()
                )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def finished(memory, role, input=None, retries=0):
    step = Step("pay", role=role, input=input, retries=retries)
    task = memory.create_task("Settle", [step], constraints=["Copy ann@example.com"])
    for event in task.events():
        if event.type == "step.waiting":
            task.answer("pay", True)
    return task, task.wait().results["pay"]


def notes_of(task):
    notes = []
    with pytest.raises(NotFound):
        while True:
            notes.append(task.read(f"note:{len(notes) + 1}").text)
    return notes


def test_the_approved_call_runs_and_the_mail_beside_it_goes_once(memory, model):
    model.says(LOOK, Call("fax", {}), [Call("refund", {"order": 4217}), Call("mail", {})], "Done")
    task, result = finished(memory, "asking")
    assert (result, task.snapshot().spent) == (["Done", ["fax", "mail", 4217]], 4 * TOKENS_A_CALL)
    _, afresh, _, last = model.prompts
    assert last.text.startswith(afresh.text)
    assert notes_of(task)[1:] == last.results == ["Error executing tool: no line", "refunded", "mail sent"]


@pytest.mark.parametrize(("iterations", "calls"), [(9, [LOOK, FIND]), (1, [LOOK])])
def test_hooks_see_each_context_and_what_they_removed_stays_out(memory, model, iterations, calls):
    model.says(*calls, "Done")
    task, result = finished(memory, "guarded", iterations)
    assert (result, len(task.contexts("pay"))) == ("Done", 2)
    for prompt in model.prompts:
        assert "Copy [hidden]" in prompt.text
        assert not any(secret in prompt.text for secret in ("ann@", "4111", "9876", "\u27e6", "\u27ea"))
    assert notes_of(task)[0].startswith("card [hidden], pin [hidden]\n")


def test_after_a_guardrail_refuses_the_agent_goes_on_from_its_notes(memory, model):
    model.says(LOOK, "Wrong", "Right")
    task, result = finished(memory, "checked")
    assert (result, task.snapshot().spent) == ("Right", 3 * TOKENS_A_CALL)
    assert "note:1" in model.prompts[2].text and "Copy [hidden]" in model.prompts[2].text


def test_the_callers_messages_come_first_and_structured_output_is_replayed(memory, model):
    model.says("Order 7", '{"order": 7}')
    task, result = finished(memory, "typed")
    assert (result, task.snapshot().spent) == (7, 2 * TOKENS_A_CALL)
    assert "I am Ann\nHello, Ann\n" in model.prompts[0].text
    assert notes_of(task) == ["I am Ann", "Hello, Ann"]


def test_a_streamed_reply_is_charged_and_replayed(memory, model, streaming_url):
    model.says(LOOK, "Done")
    task, result = finished(memory, "streaming", streaming_url)
    assert (result, task.snapshot().spent) == ("Done", 2 * TOKENS_A_CALL)


def test_a_second_history_is_refused_by_name(memory):
    with pytest.raises(TaskFailed, match="auto_chain"):
        finished(memory, "chained")
