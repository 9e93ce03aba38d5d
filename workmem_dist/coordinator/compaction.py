"""Folds finished steps that nothing needs into digests, and digests into larger ones. The originals stay."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from workmem_dist.context.digests import merge, profile_of, render
from workmem_dist.coordinator.summaries import Summarize as Summarize
from workmem_dist.coordinator.summaries import Summarizer, prompt_for
from workmem_dist.model.bulky import brief
from workmem_dist.model.shape import one_line
from workmem_dist.model.stored import Digest, Profile, StepRow
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.task_store import TaskStore, parse_step

STEPS_A_DIGEST = 32
DIGESTS_A_DIGEST = 8
EMPTIED = "No steps: all that this digest covered were reopened."

# Each coordinator has its own Namespace, and remembers across tasks that its summariser hangs.
_summarizers: WeakKeyDictionary[Namespace, Summarizer] = WeakKeyDictionary()


async def compact(task: TaskStore, summarize: Summarize | None) -> None:
    """Rebuilds stale digests, then sweeps the unfolded steps once, oldest first. Breaking off leaves the chore due."""
    summarizer = _summarizers.get(task.namespace) if summarize else None
    if summarize and not (summarizer and summarizer.summarize is summarize):
        summarizer = _summarizers[task.namespace] = Summarizer(summarize)
    stale = [int(number) for number in await task.links("stale")]
    for place_in_line, number in enumerate(stale, 1):
        next_stale = stale[place_in_line] if place_in_line < len(stale) else None
        if not await _rebuild(task, number, next_stale, summarizer):
            return
    batch: list[Any] = []
    place: dict[str, Any] = {}
    while True:
        found = await task.write("foldable", wanted=STEPS_A_DIGEST - len(batch), **place)
        if "place" not in found:
            return
        batch += found.get("steps", [])
        place = found["place"]
        if len(batch) == STEPS_A_DIGEST:
            if not await _fold(task, batch, summarizer):
                return
            batch = []


async def _fold(task: TaskStore, batch: list[Any], summarizer: Summarizer | None) -> bool:
    """False if the steps or the digests changed meanwhile, in which case nothing is stored."""
    # Beside the index, the hash holds every digest ever made.
    index, fields = await task.read(("HGET", "digests", "index"), ("HLEN", "digests"))
    top = msgspec.json.decode(index or "[]", type=list[Digest])
    latest = await _of_steps(task, fields or 1, await task.steps(step_id for step_id, _ in batch), summarizer)
    made = [latest]
    while len(peers := [digest for digest in top if digest.level == latest.level]) >= DIGESTS_A_DIGEST - 1:
        group = [*await _load(task, [digest.number for digest in peers]), latest]
        latest = await _of_digests(task, latest.number + 1, group, summarizer)
        made.append(latest)
        top = top[: -len(peers)]
    rows = _rows([*top, latest], made)
    return "folded" in await task.write("fold", steps=batch, digest=made[0].number, index=index or "", rows=rows)


async def _rebuild(task: TaskStore, number: int, next_stale: int | None, summarizer: Summarizer | None) -> bool:
    """Writes a digest anew without its reopened steps, and the digests above it. False as for `_fold`."""
    (index,) = await task.read(("HGET", "digests", "index"))
    top = msgspec.json.decode(index, type=list[Digest])
    families = [await _load(task, [digest.number for digest in top])]
    # A digest's number is higher than all below it, and lower than all in its later siblings.
    while (holder := next((each for each in families[-1] if each.number >= number), None)) and holder.level:
        families.append(await _load(task, [int(_named(ref)) for ref in holder.members]))
    if not holder or holder.number != number:
        return False  # Another coordinator has emptied it.
    stored = await task.fields("steps", map(_named, holder.members))
    steps = {id: parse_step(row) for id, row in stored.items() if msgspec.json.decode(row).get("digest") == number}
    made = [await _of_steps(task, number, steps, summarizer)]
    while True:
        family = [made[-1] if each.number == made[-1].number else each for each in families.pop()]
        if not families:
            break
        parent = next(each.number for each in families[-1] if each.number >= number)
        # A model is asked only once the last stale digest below the parent is rebuilt.
        again = next_stale is not None and next_stale < parent
        made.append(await _of_digests(task, parent, family, None if again else summarizer))
    seen = [[step_id, step.changed] for step_id, step in steps.items()]
    return "refolded" in await task.write("refold", steps=seen, digest=number, index=index, rows=_rows(family, made))


async def _of_steps(
    task: TaskStore, number: int, steps: Mapping[str, StepRow], summarizer: Summarizer | None
) -> Digest:
    results = await task.fields("results", [step_id for step_id, step in steps.items() if step.status == "succeeded"])
    profile = merge([profile_of(step_id, step, results.get(step_id)) for step_id, step in steps.items()])
    records = [
        f"{step_id} ({one_line(spec.instruction, 120) or spec.role}) {steps[step_id].status}: "
        + (brief(results[step_id]) if step_id in results else steps[step_id].error or "")
        for step_id, spec in (await task.specs(steps) if summarizer else {}).items()
    ]
    refs = [f"{'result' if step_id in results else 'error'}:{step_id}" for step_id in steps]
    return Digest(number, 0, len(steps), await _text(task, profile, records, summarizer), refs, profile)


async def _of_digests(task: TaskStore, number: int, group: Sequence[Digest], summarizer: Summarizer | None) -> Digest:
    members = [digest for digest in group if digest.steps]
    profile = merge([digest.profile for digest in members if digest.profile])
    text = await _text(task, profile, [digest.text for digest in members], summarizer)
    refs = [f"digest:{digest.number}" for digest in members]
    return Digest(number, group[0].level + 1, sum(digest.steps for digest in members), text, refs, profile)


async def _text(task: TaskStore, profile: Profile, records: Sequence[str], summarizer: Summarizer | None) -> str:
    if not profile.statuses:
        return EMPTIED
    default = render(profile)
    if not summarizer:
        return default
    (goal,) = await task.read(("HGET", "task", "goal"))
    return await summarizer.summary(prompt_for(brief(goal), default, records)) or default


async def _load(task: TaskStore, numbers: Sequence[int]) -> list[Digest]:
    return [msgspec.json.decode(row, type=Digest) for row in (await task.fields("digests", map(str, numbers))).values()]


def _rows(top: Sequence[Digest], made: Sequence[Digest]) -> list[str]:
    """Fields and values for the hash. The index lists the digests that no other covers."""
    index = [replace(digest, members=[], profile=None) for digest in top if digest.steps]
    fields = [("index", index), *((str(digest.number), digest) for digest in made)]
    return [text for field, value in fields for text in (field, msgspec.json.encode(value).decode())]


def _named(ref: str) -> str:
    return ref.partition(":")[2]
