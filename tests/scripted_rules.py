"""What real providers refuse. Each rule says whether a request keeps it, and names its source."""

import json
import re

from scripted_formats import FORMATS

RULES = []


def rule(*providers):
    """Without providers, it holds for all."""
    return lambda check: RULES.append((check, providers)) or check


def broken_rules(request):
    applying = [check for check, providers in RULES if not providers or request.provider in providers]
    return [check.__name__ for check in applying if not check(request)]


def _calls(request):
    return [call for turn in request.turns for call in turn.calls]


def _strict_schemas(request):
    def within(schema):
        yield schema
        inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
        for each in [*inner, *[schema.get("items")] * ("items" in schema)]:
            yield from within(each)

    return [each for _, schema, is_strict in request.tools if is_strict for each in within(schema)]


# platform.claude.com/docs/en/agents-and-tools/tool-use/handle-tool-calls; `tool_call_id` in OpenAI's SDK, and
# `FunctionResponse.name` in Google's.
@rule()
def calls_and_results_pair_up(request):
    waiting = []
    for turn in request.turns:
        for id, _ in turn.results:  # Parallel calls may be answered in any order.
            if id not in waiting:
                return False
            waiting.remove(id)
        if waiting and not turn.results:
            return False
        waiting += [id for id, _, _ in turn.calls]
    return not waiting


# `FunctionDefinition.name` in OpenAI's SDK.
@rule("openai")
def tool_names_are_plain(request):
    return all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name, _, _ in request.tools)


# `transform_schema` in Anthropic's SDK. For OpenAI, only users' reports of its error.
@rule("openai", "anthropic")
def strict_values_have_types(request):
    kinds = {"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"}
    return all(kinds & schema.keys() for schema in _strict_schemas(request))


# `to_strict_json_schema` in OpenAI's SDK.
@rule("openai")
def strict_objects_are_closed_and_whole(request):
    return all(
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(schema.get("properties", ()))
        for schema in _strict_schemas(request)
        if schema.get("type") == "object"
    )


# Mistral: `validator.py` in mistral-common. OpenAI's chat and Claude: only users' reports of their errors.
@rule("openai", "anthropic", "mistral")
def call_ids_have_the_providers_form(request):
    chat = r"[a-zA-Z0-9]{9}" if request.provider == "mistral" else r".{1,40}"
    form = {"openai": chat, "responses": r".+", "anthropic": r"[a-zA-Z0-9_-]+"}[request.format]
    return all(re.fullmatch(form, id) for id, _, _ in _calls(request))


# Claude 4.6 and later: users' reports of its error. Mistral: `validator.py` in mistral-common.
# Gemini: no source of Google's was found, so this may be stricter than it is.
@rule("anthropic", "gemini", "mistral")
def the_model_does_not_speak_last(request):
    return request.turns[-1].role != "assistant"


# `ToolUseBlockParam.input` in Anthropic's SDK.
@rule("anthropic")
def arguments_are_objects(request):
    return all(isinstance(args, dict) for _, _, args in _calls(request))


# Users' reports of Claude's error.
@rule("anthropic")
def four_cache_marks_at_most(request):
    return json.dumps(request.body).count('"cache_control": {') <= 4


# platform.claude.com/docs/en/build-with-claude/preserved-thinking: the system prompt, tools and earlier messages.
@rule("anthropic")
def thinking_follows_its_own_prefix(request):
    prefixes = FORMATS["anthropic"].prefixes(request.body)
    return all(turn.reasoning in (None, prefix) for turn, prefix in zip(request.turns[1:], prefixes, strict=False))


# ai.google.dev/gemini-api/docs/thought-signatures: the first call of each reply since the user's last text.
@rule("gemini", "gemini-openai")
def this_turns_calls_are_signed(request):
    start = max((n for n, turn in enumerate(request.turns) if turn.role == "user" and turn.text), default=0)
    return all(turn.reasoning for turn in request.turns[start:] if turn.calls)


# api-docs.deepseek.com/guides/thinking_mode: in all later requests, even after the user has spoken again.
@rule("deepseek")
def calls_come_with_their_reasoning(request):
    return all(turn.reasoning is not None for turn in request.turns if turn.calls)
