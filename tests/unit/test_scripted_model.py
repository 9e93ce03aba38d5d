"""The tests' model does refuse: each request here is a good one with one fault."""

import pytest
from scripted_formats import FORMATS
from scripted_model import Call, Model, Refused
from scripted_rules import RULES

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
MARK = {"cache_control": {"type": "ephemeral"}}


def second_request(model, provider):
    """A request, the model's call in reply, and its result. Responses goes by the provider's name openai."""
    user = {"role": "user", "content": "Look"}
    model.says(Call("look", {"n": 1}), "Done")
    if provider == "anthropic":
        body = {"system": "Be brief", "messages": [user], "tools": [{"name": "look", "input_schema": SCHEMA}]}
        blocks = model.reply_to({"model": "claude", **body}, provider)["content"]
        result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": "seen"}
        body["messages"] += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    elif provider == "gemini":
        body = {"contents": [{"role": "user", "parts": [{"text": "Look"}]}]}
        result = {"functionResponse": {"name": "look", "response": {"output": "seen"}}}
        body["contents"] += [model.reply_to(body, provider)["candidates"][0]["content"]]
        body["contents"] += [{"role": "user", "parts": [result]}]
    elif provider == "responses":
        items = model.reply_to({"model": "gpt-5", "input": [user]})["output"]
        body = {
            "input": [user, *items, {"type": "function_call_output", "call_id": items[-1]["call_id"], "output": ""}]
        }
    else:
        message = model.reply_to({"model": "any", "messages": [user]}, provider)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "seen"}
        body = {"messages": [user, message, result]}
    return {"model": "any", **body}


def history(body):
    return next(body[form.history] for form in FORMATS.values() if form.history in body)


def strict_tool(name="look", **changes):
    schema = SCHEMA | changes
    tool = {"name": name, "strict": True, "parameters": schema, "input_schema": schema}
    return lambda body: body.update(tools=[tool])


def chat_id(id):
    def change(body):
        history(body)[1]["tool_calls"][0]["id"] = history(body)[2]["tool_call_id"] = id

    return change


def claude_id(body):
    history(body)[1]["content"][-1]["id"] = history(body)[2]["content"][0]["tool_use_id"] = "look:1"


def model_last(body):
    history(body).append({"role": "model", "parts": []} if "contents" in body else {"role": "assistant", "content": ""})


def unsigned(body):
    del history(body)[1]["parts"][-1]["thoughtSignature"]


EVERY_FORMAT = ("openai", "responses", "anthropic", "gemini")
FAULTS = {
    "calls_and_results_pair_up": [
        *[(provider, lambda body: history(body).pop()) for provider in EVERY_FORMAT],
        *[(provider, lambda body: history(body).pop(-2)) for provider in EVERY_FORMAT],
        ("openai", lambda body: history(body).insert(2, {"role": "user", "content": "Wait"})),
        ("gemini", lambda body: history(body)[2]["parts"][0]["functionResponse"].pop("name")),
    ],
    "tool_names_are_plain": [("openai", strict_tool("memory.read"))],
    "strict_values_have_types": [
        ("openai", strict_tool(properties={"n": {"description": "Anything"}})),
        ("responses", strict_tool(properties={"n": {"anyOf": [{}, {"type": "null"}]}})),
        ("anthropic", strict_tool(properties={"n": {"type": "array", "items": {}}})),
    ],
    "strict_objects_are_closed_and_whole": [
        ("openai", strict_tool(required=[])),
        ("responses", strict_tool(additionalProperties=True)),
    ],
    "call_ids_have_the_providers_form": [
        ("openai", chat_id("c" * 41)),
        ("mistral", chat_id("call_0001")),
        ("anthropic", claude_id),
    ],
    "the_model_does_not_speak_last": [(provider, model_last) for provider in ("anthropic", "gemini", "mistral")],
    "arguments_are_objects": [("anthropic", lambda body: history(body)[1]["content"][-1].update(input="{}"))],
    "four_cache_marks_at_most": [
        ("anthropic", lambda body: history(body)[2]["content"].extend([{"type": "text", "text": "a"} | MARK] * 5))
    ],
    "thinking_follows_its_own_prefix": [
        ("anthropic", lambda body: body.update(system="Be long")),
        ("anthropic", lambda body: body["tools"].clear()),
        ("anthropic", lambda body: history(body)[0].update(content="Look again")),
        ("anthropic", lambda body: history(body).insert(0, {"role": "user", "content": "First"})),
        ("anthropic", lambda body: history(body)[1]["content"][0].update(signature="forged")),
    ],
    "this_turns_calls_are_signed": [
        ("gemini", unsigned),
        ("gemini-openai", lambda body: history(body)[1]["tool_calls"][0].pop("extra_content")),
    ],
    "calls_come_with_their_reasoning": [("deepseek", lambda body: history(body)[1].pop("reasoning_content"))],
}
PASSING = [
    *[(provider, len, 0) for provider in (*EVERY_FORMAT, "deepseek", "mistral", "gemini-openai")],
    ("openai", strict_tool(), 0),
    ("anthropic", lambda body: history(body)[0].update(content=[{"type": "text", "text": "Look"} | MARK]), 0),
    ("anthropic", lambda body: history(body)[1]["content"].pop(0), 1),
    ("responses", lambda body: history(body).pop(1), 1),
    ("deepseek", lambda body: history(body)[1].update(reasoning_content=""), 1),
    ("gemini", lambda body: history(body)[1]["parts"][-1].update(thoughtSignature="skip"), 1),
    ("gemini", lambda body: (unsigned(body), history(body).append({"role": "user", "parts": [{"text": "Go"}]})), 1),
]


def send(model, provider, change):
    change(body := second_request(model, provider))
    model.reply_to(body, provider.replace("responses", "openai"))


@pytest.mark.parametrize("rule", [check.__name__ for check, _ in RULES])
def test_each_rule_refuses(rule):
    for provider, fault in FAULTS[rule]:
        with pytest.raises(Refused, match=rule):
            send(model := Model(), provider, fault)
        assert rule in model.refused and len(model.prompts) == 1


@pytest.mark.parametrize(("provider", "change", "lost"), PASSING)
def test_other_requests_pass_and_lost_reasoning_is_counted(provider, change, lost):
    send(model := Model(), provider, change)
    assert (len(model.prompts[1].results), model.lost) == (1, lost)
