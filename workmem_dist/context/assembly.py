"""Builds a context from its material. The same material, budget and counter always give the same bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from workmem_dist.context.entries import (
    MESSAGE_FRAMING,
    REPLY_FRAMING,
    Message,
    Shown,
    call_messages,
    entry_of,
    own_call_id,
    size_of,
)
from workmem_dist.context.history import notes_section
from workmem_dist.context.material import Line, Material, Value
from workmem_dist.context.memo import counted
from workmem_dist.context.quoting import verbatim
from workmem_dist.context.relevance import terms_of
from workmem_dist.context.sections import QUERY_WEIGHT, Listing, Section
from workmem_dist.context.tokens import Counter
from workmem_dist.errors import BudgetTooSmall
from workmem_dist.model.records import Context
from workmem_dist.model.terms import STOP_WORDS
from workmem_dist.model.values import as_text

FRAMING = MESSAGE_FRAMING + REPLY_FRAMING
GOAL_WEIGHT, STEP_WEIGHT = 0.3, 0.6
NEIGHBOURS = 5
FEW = 8
OTHER_WORK = 200  # tokens at most, however much is spare
PLAN_STEP = 32  # the plan's claim is rounded up to this, so that a changed count does not move the notes
ORDER = ("input", "results", "feedback", "recalled", "conversation", "facts", "plan", "others", "notes")
NO_ROOM = "# Left out: read index"

# Characters of one value or note that are weighed, unless the budget could hold more.
LOOKED_AT = 40_000
_COMMON = terms_of(" ".join(STOP_WORDS)).words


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
    while True:
        sections = _fill(material, room - margin, count)
        if any(not section.head for section in sections.values()):
            reserve = counted(NO_ROOM + "\n", count)
            sections = _fill(material, room - margin - reserve, count)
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
        "Constraints": [f"- [{'met' if met else 'unmet'}] {verbatim(rule, labelled=True)}" for rule, met in rules],
        f"Your step: {_one_line(material.step_id or '')}": [verbatim(material.instruction)]
        * bool(material.step_id or material.instruction),
        "Pinned": [
            f"- {_one_line(value.name)}: {verbatim(as_text(value.json or 'null'), labelled=True)}"
            for value in material.pinned
        ],
    }
    return "\n".join("\n".join([f"# {title}", *filter(None, lines)]) for title, lines in sections.items() if lines)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _size(text: str, budget: int, count: Counter) -> int:
    """The tokens of a text, or of enough of its start to show that it is far over the budget."""
    length = 8 * budget + 1000
    while length < len(text):
        if (tokens := count(text[:length])) > 2 * budget:
            return tokens
        length *= 4
    return counted(text, count)


def _fill(material: Material, room: int, count: Counter) -> dict[str, Section]:
    """Gives out the room in order of claim."""
    focus = _focus(material)
    listings = _listings(material, count)
    others = listings.pop("others", None)
    latest = sum(entry_of(note, count).whole.cost for note in material.notes[-4:])
    sections: dict[str, Section] = {}
    for position, (name, listing) in enumerate(listings.items()):
        # A section that has to be shortened anyway leaves something for those after it.
        later = [entry for after in list(listings.values())[position + 1 :] for entry in after.entries]
        wanted = room if material.notes else sum(len(entry.text) + len(entry.label) + 20 for entry in later)
        share = room - min(room // 3, wanted)
        if name == "plan":
            share = min(share, room // 4)
        # Without its latest notes a tool loop cannot go on, so a long list of facts may not take all the room.
        most = room - min(room // 4, latest) if name != "results" and len(listing.entries) > FEW else room
        sections[name] = section = _fit(name, listing, most, share, focus, count)
        room -= section.cost + (-section.cost % PLAN_STEP if name == "plan" else 0)
    if material.notes or material.unfetched.get("notes"):
        sections["notes"] = notes = notes_section(
            material.notes, material.unfetched.get("notes", 0), room, focus, count
        )
        evicting = len(notes.shown) < len(material.notes) and notes.cost > room // 3
        room = 0 if evicting or (notes.shown and room - notes.cost < OTHER_WORK) else room - notes.cost
    if others:
        room = min(room, OTHER_WORK)
        sections["others"] = _fit("others", others, room, room, focus, count)
    return sections


def _fit(name: str, listing: Listing, room: int, share: int, focus: dict[str, float], count: Counter) -> Section:
    if section := listing.whole(room, count):
        return section
    ranks = range(len(listing.entries))
    newest_last = name in ("facts", "conversation", "feedback", "others")
    weights = [(1 + rank) ** -0.2 for rank in (reversed(ranks) if newest_last else ranks)]
    return listing.shortened(share, weights, focus, count)


def _listings(material: Material, count: Counter) -> dict[str, Listing]:
    """Every section but the notes, in order of claim."""
    error = [material.error] if material.error else []
    sources: dict[str, tuple[str, Sequence[Value | Line], str]] = {
        "input": ("Input", [material.input] if material.input else [], "index"),
        "results": ("Results of dependencies", [*material.failures, *material.results], "inputs"),
        "feedback": ("Earlier attempts", [*material.feedback, *error], "index"),
        "facts": ("Facts", material.facts, "facts"),
        "conversation": ("Conversation", material.conversation, "session"),
        "recalled": ("Remembered", material.recalled, "index"),
        "plan": ("Plan", _plan(material), "plan"),
        "others": ("Other work", [*material.digests, *material.others], "index"),
    }
    return {
        name: Listing(title, tuple(entry_of(item, count) for item in items), ref, material.unfetched.get(ref, 0))
        for name, (title, items, ref) in sources.items()
        if items or material.unfetched.get(ref)
    }


def _plan(material: Material) -> list[Line]:
    if sum(material.counts.values()) <= (material.step_id is not None):
        return []
    counts = ", ".join(f"{number} {status}" for status, number in sorted(material.counts.items()) if number)
    near = material.neighbours[:NEIGHBOURS]
    lines = [Line(f"{step.id} ({step.status})", "plan", step.instruction) for step in near]
    return [Line("steps", "plan", f"{counts} [more: plan]"), *lines]


def _focus(material: Material) -> dict[str, float]:
    given = material.input and (material.input.json or material.input.preview)
    texts = [
        (material.goal, GOAL_WEIGHT),
        (material.instruction, STEP_WEIGHT),
        (given or "", STEP_WEIGHT),
    ]
    focus = {word: weight for text, weight in texts for word in terms_of(text[: LOOKED_AT // 20]).words}
    asked = terms_of((material.query or "")[: LOOKED_AT // 20]).words
    return focus | dict.fromkeys(asked - _COMMON or asked, QUERY_WEIGHT)


def _render(
    material: Material, protected: str, sections: dict[str, Section], closing: str, count: Counter
) -> Assembled:
    # While other steps run, the plan changes between calls, so it goes after the notes to spare their cached prefix.
    busy = material.counts.get("running", 0) > (material.step_id is not None) and "notes" in sections
    last = ("plan", "others") if busy else ()
    visible = {name: section for name, section in sections.items() if section.head}
    before = [visible[name].text for name in (*ORDER[:-1], "rest") if name in visible and name not in last]
    after = [visible[name].text for name in last if name in visible] + [closing] * bool(closing)
    notes = visible.get("notes")
    text = "\n".join([protected, *before, *([notes.text] if notes else []), *after])
    opening = "\n".join([protected, *before, *([notes.head] if notes else [])])
    messages = [{"role": "user", "content": opening}, *_messages(notes.shown if notes else [])]
    messages += [{"role": "user", "content": "\n".join(after)}] if after else []
    omitted = list(dict.fromkeys(ref for section in sections.values() for ref in section.omitted))
    cut_calls = [each.entry.ref for each in notes.shown if each.entry.arguments_cut] if notes else []
    omitted += [ref.replace("note:", "args:") for ref in cut_calls]
    shown = [value.ref for value in material.pinned]
    shown += [each.entry.ref for section in sections.values() for each in section.shown]
    tokens = count(text) if notes or after else counted(text, count)
    sizes = {name: section.cost for name, section in visible.items()}
    return Assembled(Context(text, tokens, messages, omitted), list(dict.fromkeys(shown)), sizes)


def _messages(notes: Sequence[Shown]) -> list[Message]:
    """Fresh copies, which the caller may change, with no call id used twice."""
    messages: list[Message] = []
    used = set()
    for note in notes:
        first = note.messages[0]
        if "tool_calls" not in first:
            messages.append(dict(first))
            continue
        call = first["tool_calls"][0]
        call_id = own_call_id(note.entry.ref) if call["id"] in used else call["id"]
        while call_id in used:
            call_id += "x"
        used.add(call_id)
        messages += call_messages(call_id, call["function"], note.messages[1]["content"])
    return messages
