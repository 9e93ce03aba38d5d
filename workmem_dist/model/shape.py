"""One line that says what a value is, how large, and how it starts."""

import re
from itertools import islice

import msgspec

from workmem_dist.model.values import as_text

LONGEST = 480
_KEY_CHARACTERS = 160
_SAMPLE = 20
# Splitting a value takes memory for each part, so one that may have more parts than this is not counted.
_MOST_COMMAS = 3_000_000
_KINDS = {b"{": "object", b"[": "list", b'"': "string", b"t": "boolean", b"f": "boolean", b"n": "null"}
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_OPENS_JSON = re.compile(r"\s{0,100}[\[{]")

_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def describe(encoded: str) -> str:
    """The shape, size and start of some JSON, in one line of at most `LONGEST` characters."""
    text = as_text(encoded)
    size = _counted(len(text), "character")
    if not encoded.startswith('"'):
        return one_line(f"{_shape(text)}, {size}, starting {text[:LONGEST]}", LONGEST)
    shape = f"text of {size}"
    if (held := _shape_of_text(text)) is not None:
        shape += f" holding JSON, {held}"
    elif breaks := text.count("\n", 0, -1):
        shape += f" in {breaks + 1:,} lines"
    return one_line(f"{shape}, starting {text[: 8 * LONGEST]}", LONGEST)


def one_line(text: str, length: int) -> str:
    """The start of a text, with a space for each run of white space and control characters."""
    line = _BREAKS.sub(" ", text[: 16 * length]).strip()
    return line if len(line) <= length and len(text) <= 16 * length else f"{line[: length - 1]}…"


def _shape_of_text(text: str) -> str | None:
    if not _OPENS_JSON.match(text):
        return None
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
        return _shape(text.lstrip())
    except (msgspec.DecodeError, RecursionError):
        return None


def _shape(json: str) -> str:
    kind = _kind(json[:1].encode())
    if kind not in ("list", "object") or json.count(",") > _MOST_COMMAS:
        return kind
    if kind == "list":
        return _list_shape(json.encode())
    members = _members(json.encode())
    shape = f"object with {_counted(len(members), 'key')}"
    if not members:
        return shape
    shape += f" ({_names(list(islice(members, _KEY_CHARACTERS)))})"
    # Tools often wrap their rows: {"total": 12000, "rows": [...]}.
    key = max(members, key=lambda key: len(members[key]))
    if _kind(members[key]) == "list":
        shape += f", where {one_line(key, 30)} is a {_list_shape(members[key])}"
    return shape


def _list_shape(json: bytes | msgspec.Raw) -> str:
    items = _items(json)
    sample = items[:: len(items) // _SAMPLE + 1]
    kinds = {_kind(item) for item in sample}
    shape = f"list of {_counted(len(items), kinds.pop() if len(kinds) == 1 else 'item')}"
    objects = [item for item in sample if _kind(item) == "object"]
    keys = dict.fromkeys(key for item in objects for key in islice(_members(item), _KEY_CHARACTERS))
    return f"{shape} with keys ({_names(list(keys))})" if keys else shape


def _kind(json: bytes | msgspec.Raw) -> str:
    return _KINDS.get(bytes(memoryview(json)[:1]), "number")


def _names(keys: list[str]) -> str:
    return one_line(", ".join(one_line(key, 30) for key in keys), _KEY_CHARACTERS)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
