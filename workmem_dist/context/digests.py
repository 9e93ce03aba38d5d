"""Digests that need no model: what finished steps have in common, and what stands out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.digests import FieldProfile, Profile, Sighting
from workmem_dist.model.shape import one_line
from workmem_dist.model.values import decode, encode

DIGEST_CHARACTERS = 360
_VALUE_CHARACTERS = 60
_MOST_FIELDS = 24
_MOST_KINDS = 8
_EXAMPLES = 3
_USUAL_SHARE = 0.75
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def profile_of(step_id: str, status: str, role: str, error: str | None, stored: str | None) -> Profile:
    """`stored` is the step's result in stored form, if it has one."""
    profile = Profile({status: 1}, {role: 1}, {_NUMBER.sub("#", step_id): (step_id, step_id)})
    if stored is None:
        error = one_line(error or status, _VALUE_CHARACTERS)
        profile.errors[f"{status} {_NUMBER.sub('#', error)}"] = Sighting(1, f"{status} ({error})", [step_id])
        return profile
    bulky = bulky_of(stored)
    for name, value in islice(_fields(bulky.preview if bulky else decode(stored)), _MOST_FIELDS):
        encoded = encode(value)
        text = one_line(encoded, _VALUE_CHARACTERS)
        is_number = type(value) in (int, float) and abs(value) < 2**63
        # Texts that differ only in their numbers are of one kind.
        kind = text if is_number else _NUMBER.sub("#", text)
        span = (value, value) if is_number else None
        profile.fields[one_line(name, 40)] = FieldProfile(
            1, {kind: Sighting(1, text, [step_id], text == encoded)}, span
        )
    return profile


def merge(profiles: Sequence[Profile]) -> Profile:
    """One profile for all their steps. Its size is bounded, however many those are."""
    whole = Profile({}, {}, {})
    statuses, roles = Counter[str](), Counter[str]()
    fields: dict[str, list[FieldProfile]] = {}
    for profile in profiles:
        statuses.update(profile.statuses)
        roles.update(profile.roles)
        for pattern, ends in profile.ids.items():
            ids = sorted([*ends, *whole.ids.get(pattern, ())], key=_natural)
            whole.ids[pattern] = (ids[0], ids[-1])
        for name, field in profile.fields.items():
            fields.setdefault(name, []).append(field)
    whole.statuses, whole.roles = dict(statuses.most_common()), dict(roles.most_common(_MOST_KINDS))
    whole.ids = dict(islice(whole.ids.items(), _MOST_KINDS))
    whole.errors = _merge_kinds(profile.errors for profile in profiles)
    for name, parts in islice(fields.items(), _MOST_FIELDS):
        ends_of_spans = [end for part in parts for end in part.span or ()]
        span = (min(ends_of_spans), max(ends_of_spans)) if all(part.span for part in parts) else None
        kinds = _merge_kinds(part.kinds for part in parts)
        whole.fields[name] = FieldProfile(sum(part.count for part in parts), kinds, span)
    return whole


def render(profile: Profile) -> str:
    """One line of at most `DIGEST_CHARACTERS`: the counts, then failures, exceptions and what is usual, as they fit."""
    ids = [_name(first) if first == last else f"{_name(first)}..{_name(last)}" for first, last in profile.ids.values()]
    roles = [f"{count} {_name(role)}" for role, count in profile.roles.items() if role != "default"]
    scope = "; ".join(filter(None, [_some(ids, 100), _some(roles, 60)]))
    counts = ", ".join(f"{count} {status}" for status, count in profile.statuses.items())
    text = f"{sum(profile.statuses.values())} steps ({scope}): {counts}."
    errors = sorted(profile.errors.values(), key=lambda error: not error.text.startswith("failed"))
    remarks = [(0 if place < 2 else 2, f"{_steps(error)} {error.text}") for place, error in enumerate(errors)]
    remarks += [_remark(name, field, profile.statuses.get("succeeded", 0)) for name, field in profile.fields.items()]
    left_out = False
    for _, remark in sorted(remarks, key=lambda remark: remark[0]):
        if len(text) + len(remark) + 4 <= DIGEST_CHARACTERS:
            text += f" {remark}."
        else:
            left_out = True
    return f"{text} …" if left_out else text


def _remark(name: str, field: FieldProfile, results: int) -> tuple[int, str]:
    """What to say of one field, and how soon."""
    usual, *others = field.kinds.values()
    if field.count <= _EXAMPLES and field.count < results * (1 - _USUAL_SHARE):
        return 1, f"{name}: {_exceptions([usual, *others], field.count)}"
    label = name if field.count == results else f"{name} (in {field.count})"
    value = usual.text if usual.alike else f"like {usual.text}"
    if usual.count == field.count:
        return 3, f"{label}: all {value}"
    if usual.count >= field.count * _USUAL_SHARE:
        return 1, f"{label}: mostly {value}, but {_exceptions(others, field.count - usual.count)}"
    if field.span:
        return 4, f"{label}: {field.span[0]} to {field.span[1]}"
    if len(others) < _EXAMPLES and all(kind.alike for kind in field.kinds.values()):
        return 3, f"{label}: " + ", ".join(f"{kind.count} {kind.text}" for kind in field.kinds.values())
    return 5, f"{label}: varies, e.g. {usual.text} in {_name(usual.steps[0])}"


def _exceptions(kinds: Sequence[Sighting], count: int) -> str:
    shown = [f"{'' if kind.alike else 'like '}{kind.text} in {_steps(kind)}" for kind in kinds[:2]]
    rest = count - sum(kind.count for kind in kinds[:2])
    return "; ".join(shown + [f"{rest} more"] * (rest > 0))


def _fields(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value and depth < 2:
        for key, member in value.items():
            yield from _fields(member, f"{path}.{key}" if path else key, depth + 1)
    else:
        yield path or "result", value


def _merge_kinds(parts: Iterable[dict[str, Sighting]]) -> dict[str, Sighting]:
    merged: dict[str, Sighting] = {}
    for part in parts:
        for kind, new in part.items():
            if old := merged.get(kind):
                alike = old.alike and new.alike and old.text == new.text
                merged[kind] = Sighting(old.count + new.count, old.text, [*old.steps, *new.steps][:_EXAMPLES], alike)
            else:
                merged[kind] = new
    return dict(sorted(merged.items(), key=lambda pair: -pair[1].count)[:_MOST_KINDS])


def _steps(sighting: Sighting) -> str:
    rest = sighting.count - len(sighting.steps)
    return ", ".join(map(_name, sighting.steps)) + (f" and {rest} more" if rest else "")


def _some(names: list[str], room: int) -> str:
    shown = [name for place, name in enumerate(names) if len(", ".join(names[: place + 1])) <= room]
    return ", ".join(shown + ["…"] * (shown != names))


def _name(name: str) -> str:
    return one_line(name, 40)


def _natural(name: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(name)]
