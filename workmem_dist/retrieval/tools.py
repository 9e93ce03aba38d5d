"""The memory as functions that a model can call. Stored text in a list of replies is quoted as JSON."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from workmem_dist.context.paging import page_of
from workmem_dist.context.tokens import Counter
from workmem_dist.errors import BudgetTooSmall, Conflict, InvalidValue, NotFound
from workmem_dist.model.records import Hit, Page, Record
from workmem_dist.model.shape import LONGEST, describe, one_line
from workmem_dist.model.values import clean_text, decode, encode

REPLY_TOKENS = 1000
_SHORTEST_PAGE = 100


class ToolTarget(Protocol):
    """What the tools use of a Task or a Claim."""

    async def read(self, ref: str, *, offset: int, budget: int) -> Page: ...

    async def search(self, query: str) -> list[Hit]: ...

    async def recall(self, query: str) -> list[Record]: ...

    async def get(self, key: str, default: Any) -> Any: ...

    async def set(self, key: str, value: Any) -> Any: ...

    async def note(self, text: str, *, key: str | None) -> str: ...


async def _read(view: ToolTarget, count: Counter, ref: str, offset: int = 0) -> str:
    def onward(offset: int) -> str:
        return f"\n[More follows: call read with {encode({'ref': ref, 'offset': offset})}]"

    room = max(REPLY_TOKENS - count(onward(10**9)) - 10, _SHORTEST_PAGE)
    page = await view.read(ref, offset=offset, budget=room)
    if page.next is not None:
        return page.text + onward(page.next)
    return page.text or f"[There is no text at offset {offset}.]"


async def _search(view: ToolTarget, count: Counter, query: str) -> str:
    hits = await view.search(query)
    return _listing(hits, count) or 'Nothing matches. Try other words, or call read with {"ref":"index"}.'


async def _recall(view: ToolTarget, count: Counter, query: str) -> str:
    rows = []
    for record in await view.recall(query):
        encoded = encode(record.value)
        value = {"value": msgspec.Raw(encoded)} if len(encoded) <= 2 * LONGEST else {"shortened": describe(encoded)}
        rows.append({"key": record.key, "date": record.at.date(), **value})
    return _listing(rows, count) or "Long-term memory has nothing on that. Try other words, or go on without it."


async def _get_fact(view: ToolTarget, count: Counter, key: str) -> str:
    missing = object()
    # Unlike `read`, `get` makes a later `set` conflict if the fact has changed meanwhile.
    if await view.get(key, missing) is missing:
        return f'No fact {encode(key)} is set. Call search, or read with {{"ref":"index"}}, to see what is.'
    return await _read(view, count, f"fact:{key}")


def any_json(value: Any) -> Any:
    """The value that an argument with the schema `ANY_JSON` stands for."""
    if isinstance(value, dict) and list(value) == ["json_text"] and isinstance(value["json_text"], str):
        return _parsed(value["json_text"], "json_text is")
    return value


async def _set_fact(view: ToolTarget, count: Counter, key: str, value: Any) -> str:
    await view.set(key, any_json(value))
    return f"Saved as fact:{key}"


async def _note(view: ToolTarget, count: Counter, text: str, key: str | None = None) -> str:
    return f"Saved as {await view.note(text, key=key)}"


def _listing(rows: Iterable[Any], count: Counter) -> str:
    """A line of JSON for each row, as far as whole ones fit."""
    lines = [msgspec.json.encode(row).decode() for row in rows]
    for shown in range(len(lines), 0, -1):
        rest = [f"[{len(lines) - shown} weaker matches left out: narrow the query.]"] if lines[shown:] else []
        if count(text := "\n".join(lines[:shown] + rest)) <= REPLY_TOKENS or shown == 1:
            return text
    return ""


class _Tool(NamedTuple):
    run: Callable[..., Awaitable[str]]
    description: str
    required: dict[str, dict[str, Any]]
    optional: dict[str, dict[str, Any]]


def _string(description: str) -> dict[str, str]:
    return {"type": "string", "description": description}


# A strict schema has no way to say "any type" but to list them, and none to say "any object". So it offers JSON text.
_ITEMS = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
_JSON_TEXT = {
    "type": "object",
    "properties": {"json_text": {"type": "string"}},
    "required": ["json_text"],
    "additionalProperties": False,
}
ANY_JSON = {
    "description": "Give an object or a nested list as json_text.",
    "anyOf": [*_ITEMS, _JSON_TEXT, {"type": "array", "items": {"anyOf": _ITEMS}}],
}
_TOOLS = {
    "read": _Tool(
        _read,
        "Read a page of something that the context shortened or left out.",
        {"ref": _string("A ref such as result:STEP, fact:KEY, note:3 or digest:1. The ref index lists what exists.")},
        {"offset": {"type": "integer", "description": "Where to start, as given by search or the previous page."}},
    ),
    "search": _Tool(
        _search,
        "Find passages in this task's results, notes and facts. Each comes with a ref and offset for read.",
        {"query": _string("A few words, or an exact id.")},
        {},
    ),
    "recall": _Tool(
        _recall, "Look up what earlier tasks saved in long-term memory.", {"query": _string("A few words.")}, {}
    ),
    "get_fact": _Tool(_get_fact, "Get the current value of a fact of this task.", {"key": _string("Its name.")}, {}),
    "set_fact": _Tool(
        _set_fact,
        "Save a fact for the other steps of this task, replacing its value.",
        {"key": _string("Its name."), "value": ANY_JSON},
        {},
    ),
    "note": _Tool(
        _note,
        "Write down something to remember in later turns.",
        {"text": _string("What to remember.")},
        {"key": _string("A name. The note then replaces the last one of that name.")},
    ),
}

TOOL_SCHEMAS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": tool.description,
            "parameters": {
                "type": "object",
                "properties": tool.required | tool.optional,
                "required": list(tool.required),
                "additionalProperties": False,
            },
        },
    }
    for name, tool in _TOOLS.items()
]


async def call_tool(view: ToolTarget, count: Counter, name: str, args: Mapping[str, Any] | str | None) -> str:
    """The reply for the model, in at most `REPLY_TOKENS`. A mistake in the call is a reply too."""
    if not isinstance(name, str) or name not in _TOOLS:
        return f"Error: there is no tool {name!r:.60}. Call one of: {', '.join(_TOOLS)}."
    tool = _TOOLS[name]
    try:
        reply = await tool.run(view, count, **_arguments(tool, args))
    except (InvalidValue, NotFound, BudgetTooSmall, Conflict) as error:
        usage = ", ".join([*tool.required, *(f"optionally {option}" for option in tool.optional)])
        reply = f"Error: {one_line(clean_text(str(error)), 400)}. Call {name} again with a JSON object of {usage}."
    if count(reply) <= REPLY_TOKENS:
        return reply
    return page_of(reply, 0, REPLY_TOKENS - 20, count).text + " [cut short]"


def _parsed(text: str, subject: str) -> Any:
    try:
        return decode(clean_text(text))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidValue(f"{subject} not JSON ({error})") from None


def _arguments(tool: _Tool, args: Any) -> dict[str, Any]:
    if isinstance(args, str):
        args = _parsed(args, "the arguments are")
    if not isinstance(args, Mapping):
        raise InvalidValue("the arguments are not a JSON object")
    known = tool.required | tool.optional
    if unknown := [name for name in args if name not in known]:
        raise InvalidValue(f"there is no argument {unknown[0]!r:.60}")
    if missing := [name for name in tool.required if name not in args]:
        raise InvalidValue(f"the argument {missing[0]!r} is missing")
    # Models send null for an option that they do not use, and put numbers in quotes.
    given = {name: value for name, value in args.items() if value is not None or name in tool.required}
    for name, value in given.items():
        if kind := {"string": str, "integer": int}.get(known[name].get("type", "")):
            try:
                given[name] = msgspec.convert(
                    clean_text(value) if isinstance(value, str) else value, kind, strict=False
                )
            except msgspec.ValidationError:
                raise InvalidValue(f"the argument {name!r} must be of type {known[name]['type']}") from None
    return given
