"""Each framework, for real, in a worker that runs its example from the docs."""

import re
import threading
import uuid
from concurrent.futures import Future

import pytest
import tiktoken
from members import ADAPTERS, worker_for
from scripted_model import TOKENS_A_CALL, Call
from variants import more_roles

from workmem_dist import Step, TaskFailed, sync

PATIENCE = 100
RULE = "Never refund an order"
ORDERS = Call("list_orders", {"year": 2025})


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ADAPTERS])
def adapter(request):
    return request.param


@pytest.fixture(scope="module")
def memory(adapter, real_url, model, tmp_path_factory):
    namespace, folder = uuid.uuid4().hex, tmp_path_factory.mktemp(adapter)
    worker = worker_for(adapter, folder, real_url, namespace, model, more=more_roles(adapter))
    with worker, sync.connect(real_url, namespace=namespace) as memory:
        yield memory


def start(memory, role="auditor", **options):
    step = Step("audit", "Which {order} is contested?", role=role, retries=0)
    return memory.create_task("Settle disputes", [step], constraints=[RULE], **options)


def until(task, type):
    return next(event for event in task.events() if event.type == type)


def size_of(prompt):
    return len(tiktoken.get_encoding("o200k_base").encode(prompt.text))


def test_the_model_gets_contexts_and_the_memorys_tools_and_is_charged(memory, model):
    find, save = Call("memory_search", {"query": "disputed"}), Call("memory_set_fact", {"key": "n", "value": [4217]})
    model.says(ORDERS, [find, save], "Order 4217")
    task = start(memory)
    outcome = task.wait(PATIENCE)
    assert (outcome.results, outcome.facts) == ({"audit": "Order 4217"}, {"n": [4217]})

    first, second, third = model.prompts
    for prompt in model.prompts:
        assert "You audit orders." in prompt.text and "Which {order} is contested?" in prompt.text
        assert prompt.text.count(RULE) == 1 and size_of(prompt) < 4300
    assert {"list_orders", "memory_read", "memory_search", "memory_recall"} < set(first.tools)
    assert "note:1" in second.text and "order 4217" not in second.text and not second.results
    assert len(third.results) == 2  # After a fresh start, the framework's own messages follow the context.
    assert "order 4217 of 2025: disputed" in third.text
    assert (
        task.read("note:1").text.startswith("order 0 of 2025: paid\norder 1")
        and task.read("args:1").text == '{"year":2025}'
    )
    assert (task.snapshot().spent, len(task.contexts("audit"))) == (3 * TOKENS_A_CALL, 2)


def test_a_long_loop_stays_within_the_budget_and_keeps_the_rule(memory, model):
    pages = [Call("memory_read", {"ref": "note:1", "offset": 5000 * page}) for page in range(7)]
    model.says(ORDERS, *pages, "Done")
    assert start(memory).wait(PATIENCE).results == {"audit": "Done"}
    sizes = [size_of(prompt) for prompt in model.prompts]
    assert 2000 < max(sizes) < 4300 and all(RULE in prompt.text for prompt in model.prompts)


def test_requests_only_grow_while_they_fit(memory, model):
    model.says(*[Call("memory_search", {"query": word}) for word in ("rope", "tar")], "Done")
    task = start(memory)
    assert task.wait(PATIENCE).results == {"audit": "Done"}
    first, second, third = [prompt.body.get("messages") or prompt.body["input"] for prompt in model.prompts]
    assert second[: len(first)] == first and third[: len(second)] == second
    assert (len(model.prompts[2].results), len(task.contexts("audit"))) == (2, 1)


def test_a_models_mistake_comes_back_to_it(memory, model):
    model.says(Call("memory_read", {"ref": "result:ghost"}), "Never mind")
    assert start(memory).wait(PATIENCE).results == {"audit": "Never mind"}
    assert "nothing at ref 'result:ghost'" in model.prompts[1].results[0]


def test_the_spend_limit_pauses_before_the_model_is_called(memory, model):
    model.says("Order 4217")
    task = start(memory, spend_limit=500)
    until(task, "step.released")
    assert (task.snapshot().status, model.prompts) == ("paused", [])
    task.resume(spend_limit=50_000)
    assert task.wait(PATIENCE).results == {"audit": "Order 4217"}


def test_steps_side_by_side_keep_their_contexts_and_charges_apart(memory, model):
    together = threading.Barrier(3, timeout=PATIENCE)

    def respond(prompt):
        together.wait()
        return "".join(re.findall(r"Topic (\d)", prompt.text)) if "note:1" in prompt.text else ORDERS

    model.respond = respond
    tasks = [memory.create_task(f"Topic {n}", [Step("a", role="auditor", retries=0)]) for n in range(3)]
    assert [task.wait(PATIENCE).results["a"] for task in tasks] == ["0", "1", "2"]
    assert [task.snapshot().spent for task in tasks] == [2 * TOKENS_A_CALL] * 3


def test_a_providers_refusal_fails_the_step_with_its_cause(memory, model):
    model.says()
    task = start(memory)
    with pytest.raises(TaskFailed, match="did not expect this call"):
        task.wait(PATIENCE)
    assert task.snapshot().spent == 0


def test_a_model_saves_an_object_as_json_text(memory, model):
    def save(key, value):
        return Call("memory_set_fact", {"key": key, "value": value})

    text, value = '{"ids": [{"n": 1}]}', {"ids": [{"n": 1}]}
    saves = [save("parsed", {"json_text": text}), save("plain", value), save("text", text)]
    model.says(saves, save("broken", {"json_text": "{"}), "Done")
    assert start(memory).wait(PATIENCE).facts == {"parsed": value, "plain": value, "text": text}
    assert "json_text is not JSON" in model.prompts[-1].results[-1]


def test_no_turn_is_paid_for_once_a_fact_that_was_shown_is_corrected(memory, model):
    created, find = Future(), Call("memory_search", {"query": "rope"})

    def respond(prompt):
        if len(model.prompts) == 2:
            created.result(PATIENCE).correct("port", "Bergen")
        return "Bergen" if "Bergen" in prompt.text else find if len(model.prompts) < 6 else "Lisbon"

    model.says()
    model.respond = respond
    created.set_result(task := start(memory, facts={"port": "Lisbon"}))
    assert task.wait(PATIENCE).results == {"audit": "Bergen"}
    assert ["Lisbon" in prompt.text for prompt in model.prompts] == [True, True, False]
    assert task.snapshot().spent == 3 * TOKENS_A_CALL


def test_structured_output_is_the_result(memory, model):
    model.says('{"order": 4217}')
    assert start(memory, "typed").wait(PATIENCE).results == {"audit": {"order": 4217}}


def test_the_frameworks_other_kind_of_agent(memory, model, adapter):
    find = Call("memory_search", {"query": "disputed"})
    in_words = [
        'Thought: look\nAction: list_orders\nAction Input: {"year": 2025}',
        'Thought: find\nAction: memory_search\nAction Input: {"query": "disputed"}',
    ]
    script = {
        "crewai": [*in_words, "Thought: done\nFinal Answer: Order 4217"],
        "llama_index": [*in_words, "Thought: done\nAnswer: Order 4217"],
        "openai_agents": [Call("transfer_to_auditor", {}), ORDERS, find, "Order 4217"],
    }.get(adapter, [ORDERS, find, "Order 4217"])
    model.says(*script)
    task = start(memory, "other")
    assert task.wait(PATIENCE).results == {"audit": "Order 4217"}
    assert all(RULE in prompt.text and size_of(prompt) < 6000 for prompt in model.prompts)
    assert "order 4217 of 2025: disputed" in model.prompts[-1].text
    assert task.snapshot().spent == len(script) * TOKENS_A_CALL


def approved(memory, input):
    task = memory.create_task("Settle", [Step("pay", role="acting", input=input, retries=0)])
    until(task, "step.waiting")
    task.answer("pay", True)
    return task


def test_a_tool_asks_a_person_and_acts_once(memory, model):
    model.respond = lambda prompt: prompt.results[-1] if prompt.results else Call("refund", {"order": 0})
    assert approved(memory, None).wait(PATIENCE).results == {"pay": "paid"}


def test_an_unknown_effect_fails_the_step_whatever_the_framework_does_with_errors(memory, model):
    model.respond = lambda prompt: "Done" if prompt.results[1:] else Call("refund", {"order": len(prompt.results)})
    with pytest.raises(TaskFailed, match="EffectUnknown"):
        approved(memory, "cut off").wait(PATIENCE)


def test_a_tool_waits_in_every_way_and_no_turn_is_paid_for_twice(memory, model):
    def waits_for(kind):
        ends = ("step.failed", "step.succeeded")
        event = next(e for e in events if e.step_id == "a" and (e.type == "step.waiting" or e.type in ends))
        assert event.data.get("for") == kind, event

    model.says(*[Call("refund", {"order": order}) for order in range(6)], "Done")
    task = memory.create_task("Settle", [Step("a", role="parking", retries=0), Step("rival", role="by hand")])
    events, rival = task.events(), memory.claim("by hand")

    def search():
        with rival.limit("desk", slots=1):
            for kind in ("answer", "timer", "message"):
                waits_for(kind)
            task.send("paid", "120 euros")
            waits_for("children")
            memory.claim("by hand", wait=PATIENCE).complete("delegated")
            waits_for("permit")
        waits_for("shared")
        return "found"

    rival.memo("search", search, shared=True)
    rival.complete()
    assert task.wait(PATIENCE).results["a"] == "Done"
    expected = ["unanswered", "slept", "120 euros", "delegated", "admitted", "found"]
    assert all(word in result for word, result in zip(expected, model.prompts[-1].results, strict=True))
    assert (len(model.prompts), task.snapshot().spent) == (7, 7 * TOKENS_A_CALL)
