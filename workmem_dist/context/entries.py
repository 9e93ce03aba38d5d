"""One fact, result or note as it appears in a context: whole, or as some of its pieces."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from workmem_dist.context.material import Line, Note, Value
from workmem_dist.context.memo import Memo, counted
from workmem_dist.context.outline import Outline, outline
from workmem_dist.context.quoting import as_arguments, as_content, quoted
from workmem_dist.context.relevance import Terms, terms_of
from workmem_dist.context.tokens import Counter
from workmem_dist.model.values import as_text

LONGEST_ARGUMENTS = 400
MESSAGE_FRAMING, CALL_FRAMING, REPLY_FRAMING = 4, 3, 3
Message = dict[str, Any]


class Entry:
    """`partial` says that even the whole entry is only a part of what its ref holds."""

    def __init__(self, source: Value | Line | Note, count: Counter) -> None:
        self.ref, self.count = source.ref, count
        self.note = source if isinstance(source, Note) else None
        self.kind = source.kind if isinstance(source, Note) else "value"
        self.arguments, self.arguments_cut, self.partial = "", False, False
        if isinstance(source, Value):
            label, self.partial = source.name, source.json is None
            text = source.preview if source.json is None else as_text(source.json)
        elif isinstance(source, Line):
            label, text, self.partial = source.label, source.text, not source.whole
        else:
            label, text, self.partial = source.kind, source.text, not source.whole
            if source.kind == "tool":
                self.arguments, self.arguments_cut = _arguments(source.args)
                self.partial |= self.arguments_cut
                label = f"tool {source.name or ''}({'' if self.arguments == '{}' else self.arguments})"
            elif source.name:
                label += f" {source.name}"
        self.label = quoted(label if self.note else f"- {label}") + ": "
        self.text = text

    @cached_property
    def outline(self) -> Outline:
        _entries.grew(4 * len(self.text) + 1000)
        return outline(self.text)

    @cached_property
    def costs(self) -> list[int]:
        return [self.count(piece.text if piece.runs_on else quoted(f"\n{piece.text}")) for piece in self.outline.pieces]

    @cached_property
    def terms(self) -> list[Terms]:
        _entries.grew(10 * len(self.text) + 1000 * len(self.outline.pieces))
        return [terms_of(piece.text) for piece in self.outline.pieces]

    @cached_property
    def subject(self) -> frozenset[str]:
        """What the entry as a whole is about: the identifiers that a tool was called with, or the words of a name."""
        return terms_of(self.arguments).identifiers if self.note else terms_of(self.label).words

    @cached_property
    def choices(self) -> list[int]:
        """The pieces that are worth showing by themselves: all but table headings and blank lines."""
        pieces = self.outline.pieces
        headings = {piece.heading for piece in pieces}
        return [index for index, piece in enumerate(pieces) if index not in headings and piece.text.strip()] or [0]

    @cached_property
    def whole(self) -> "Shown":
        return self.showing(range(len(self.outline.pieces)))

    @cached_property
    def overhead(self) -> int:
        """What the entry costs before any of its pieces, if shortened."""
        return self.showing(()).cost

    def showing(self, kept: Collection[int]) -> "Shown":
        pieces, body, last = self.outline.pieces, "", -1
        for index in sorted(kept):
            piece, gap = pieces[index], index > last + 1 and not self.outline.structured
            body += ("" if last < 0 or piece.runs_on else "\n") + "… " * gap + piece.text
            last = index
        shortened = self.partial or len(kept) < len(pieces)
        if shortened:
            body = f"{body.rstrip()} [more: {self.ref}]".lstrip()
        line, messages = self.label + quoted(body), self._messages(body)
        cost = max(counted(line + "\n", self.count), size_of(messages, self.count))
        return Shown(self, line, messages, cost, shortened)

    def _messages(self, body: str) -> list[Message]:
        if self.note is None:
            return []
        content = as_content(body)
        if self.kind != "tool":
            return [{"role": "user" if self.kind == "user" else "assistant", "content": content}]
        name = re.sub(r"[^A-Za-z0-9_-]", "_", self.note.name or "tool")[:64]
        given = self.note.call_id
        call_id = given if given and len(given) <= 40 else own_call_id(self.ref)
        return call_messages(call_id, {"name": name, "arguments": as_arguments(self.arguments)}, content)


class Shown(NamedTuple):
    """`cost` is the larger of its sizes as a line of text and as messages."""

    entry: Entry
    line: str
    messages: list[Message]
    cost: int
    shortened: bool


_entries: Memo[Entry] = Memo(64_000_000)


def entry_of(source: Value | Line | Note, count: Counter) -> Entry:
    size = len(source.json or source.preview) if isinstance(source, Value) else len(source.text)
    size += len(source.args or "") if isinstance(source, Note) else 0
    return _entries.get(source, count, 2 * size, lambda: Entry(source, count))


def own_call_id(ref: str) -> str:
    return "c" + ref.rpartition(":")[2]


def call_messages(call_id: str, function: dict[str, str], content: str) -> list[Message]:
    call = {"id": call_id, "type": "function", "function": dict(function)}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": content},
    ]


def size_of(messages: list[Message], count: Counter) -> int:
    size = 0
    for message in messages:
        size += MESSAGE_FRAMING + counted(message["content"] or "", count)
        for call in message.get("tool_calls", ()):
            size += CALL_FRAMING + 2 * counted(call["id"], count)
            size += sum(counted(part, count) for part in call["function"].values())
    return size


def _arguments(encoded: str | None) -> tuple[str, bool]:
    """A JSON object of modest size, as providers require, and whether anything was taken out to make it so."""
    if encoded is None:
        return "{}", False
    try:
        fields = msgspec.json.decode(encoded, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        fields = {"input": msgspec.Raw(encoded)}
    except msgspec.DecodeError:
        return "{}", True
    room, kept = LONGEST_ARGUMENTS, {}
    for key in sorted(fields, key=lambda key: len(fields[key])):
        room -= len(key) + len(fields[key])
        if room >= 0:
            kept[key] = fields[key]
    return msgspec.json.encode({key: kept[key] for key in fields if key in kept}).decode(), len(kept) < len(fields)
