"""Builds a context from its material. The same material, budget and counter always give the same bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from workmem_dist.context.entries import (
    MESSAGE_FRAMING,
    REPLY_FRAMING,
    Message,
    Shown,
    call_messages,
    own_call_id,
    size_of,
)
from workmem_dist.context.material import Material
from workmem_dist.context.memo import counted
from workmem_dist.context.quoting import as_label, verbatim
from workmem_dist.context.room import LOOKED_AT, fill
from workmem_dist.context.sections import Section
from workmem_dist.context.tokens import Counter
from workmem_dist.errors import BudgetTooSmall
from workmem_dist.model.records import Context
from workmem_dist.model.values import as_text

FRAMING = MESSAGE_FRAMING + REPLY_FRAMING
ORDER = (
    *("input", "results", "feedback", "answers", "recalled", "related", "shared"),
    *("conversation", "facts", "plan", "others", "earlier"),
)
GO_ON = "Go on."
NO_ROOM = "# Left out: read index"


class Assembled(NamedTuple):
    """`shown` has the ref of everything whose content appears, whole or in part. `sections` has their tokens."""

    context: Context
    shown: list[str]
    sections: dict[str, int]


def assemble(material: Material, budget: int, count: Counter, closing: str = "") -> Assembled:
    material = material.clipped(max(LOOKED_AT, 8 * budget))
    protected = _protected(material)
    closing = closing and f"# Now\n{closing}"
    needed = _size(protected, budget, count) + FRAMING
    needed += _size(closing, budget, count) + MESSAGE_FRAMING if closing else 0
    if needed > budget:
        raise BudgetTooSmall(
            f"the goal, constraints, instruction{', closing' * bool(closing)} and pins take at least {needed} tokens, "
            f"over the budget of {budget}"
        )
    room, margin = budget - needed - counted("\n", count), 0
    if material.notes and not closing:  # Whatever the last note is, so that the room does not change with it.
        room -= counted(GO_ON, count) + MESSAGE_FRAMING
    while True:
        sections = fill(material, room - margin, count)
        if any(not section.head for section in sections.values()):
            reserve = counted(NO_ROOM + "\n", count)
            sections = fill(material, room - margin - reserve, count)
            if room - margin >= reserve:
                sections["rest"] = Section(NO_ROOM, [], ["index"], reserve)
        assembled = _render(material, protected, sections, closing, count)
        # Counts of parts need not add up to the count of the whole, so only this check keeps the promise.
        excess = max(assembled.context.tokens, size_of(assembled.context.messages, count) + REPLY_FRAMING) - budget
        if excess <= 0:
            return assembled._replace(sections={"protected": needed - FRAMING} | assembled.sections)
        margin = 2 * margin + excess


def _protected(material: Material) -> str:
    rules = material.constraints.items()
    sections = {
        "Goal": [verbatim(material.goal)],
        "Constraints": [f"- {'[met] ' * met}{verbatim(rule, labelled=True)}" for rule, met in rules],
        f"Your step: {as_label(material.step_id or '')}": [verbatim(material.instruction)]
        * bool(material.step_id or material.instruction),
        "Pinned": [
            f"- {as_label(value.name)}: {verbatim(as_text(value.json or 'null'), labelled=True)}"
            for value in material.pinned
        ],
    }
    return "\n".join("\n".join([f"# {title}", *filter(None, lines)]) for title, lines in sections.items() if lines)


def _size(text: str, budget: int, count: Counter) -> int:
    """The tokens of a text, or of enough of its start to show that it is far over the budget."""
    length = 8 * budget + 1000
    while length < len(text):
        if (tokens := count(text[:length])) > 2 * budget:
            return tokens
        length *= 4
    return counted(text, count)


def _render(
    material: Material, protected: str, sections: dict[str, Section], closing: str, count: Counter
) -> Assembled:
    # While other steps run, the plan changes between calls, so it goes after the notes to spare their cached prefix.
    busy = material.counts.get("running", 0) > (material.step_id is not None) and "notes" in sections
    last = ("plan", "others") if busy else ()
    visible = {name: section for name, section in sections.items() if section.head}
    # With no notes to follow it, the conversation comes last, so that a model reads the latest question last.
    order = sorted((*ORDER, "rest"), key=lambda name: name == "conversation" and "notes" not in visible)
    before = [visible[name].text for name in order if name in visible and name not in last]
    after = [visible[name].text for name in last if name in visible] + [closing] * bool(closing)
    notes = visible.get("notes")
    text = "\n".join([protected, *before, *([notes.text] if notes else []), *after])
    opening = "\n".join([protected, *before, *([notes.head] if notes else [])])
    messages = [{"role": "user", "content": opening}, *_messages(notes.shown if notes else [])]
    if after or messages[-1]["role"] == "assistant":  # Several providers refuse to go on from the assistant's words.
        messages.append({"role": "user", "content": "\n".join(after) or GO_ON})
    omitted = list(dict.fromkeys(ref for section in sections.values() for ref in section.omitted))
    shown = [value.ref for value in material.pinned]
    shown += [each.entry.ref for section in sections.values() for each in section.shown]
    tokens = count(text) if notes or after else counted(text, count)
    sizes = {name: section.cost for name, section in visible.items()}
    return Assembled(Context(text, tokens, messages, omitted), list(dict.fromkeys(shown)), sizes)


def _messages(notes: Sequence[Shown]) -> list[Message]:
    """Fresh copies, which the caller may change, with no call id used twice."""
    messages: list[Message] = []
    used: set[str] = set()
    for note in notes:
        first = note.messages[0]
        if "tool_calls" not in first:
            messages.append(dict(first))
            continue
        call = first["tool_calls"][0]
        call_id = own_call_id(note.entry.ref, used) if call["id"] in used else call["id"]
        used.add(call_id)
        messages += call_messages(call_id, call["function"], note.messages[1]["content"])
    return messages
