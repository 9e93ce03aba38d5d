"""Folds finished steps that nothing needs into digests, and digests into larger ones. The originals stay."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from workmem_dist.context.digests import merge, profile_of, render
from workmem_dist.coordinator.summaries import Summarize as Summarize
from workmem_dist.coordinator.summaries import Summarizer, prompt_for
from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.shape import one_line
from workmem_dist.model.stored import Digest, Profile
from workmem_dist.model.values import as_text
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.task_store import TaskStore

STEPS_A_DIGEST = 32
DIGESTS_A_DIGEST = 8

# Each coordinator has its own Namespace, and remembers across tasks that its summariser hangs.
_summarizers: WeakKeyDictionary[Namespace, Summarizer] = WeakKeyDictionary()


async def compact(task: TaskStore, summarize: Summarize | None) -> None:
    """Sweeps the unfolded steps once, oldest first. A sweep that is broken off leaves the chore due."""
    summarizer = _summarizers.get(task.namespace) if summarize else None
    if summarize and not (summarizer and summarizer.summarize is summarize):
        summarizer = _summarizers[task.namespace] = Summarizer(summarize)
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
    index, goal = await task.read(("HGET", "digests", "index"), ("HGET", "task", "goal"))
    top = msgspec.json.decode(index or "[]", type=list[Digest])

    async def text_for(profile: Profile, records: Sequence[str]) -> str:
        default = render(profile)
        return (summarizer and await summarizer.summary(prompt_for(_brief(goal), default, records))) or default

    ids = [step_id for step_id, _ in batch]
    steps, results = await task.steps(ids), await task.fields("results", ids)
    profile = merge([profile_of(step_id, step, results.get(step_id)) for step_id, step in steps.items()])
    records = [
        f"{step_id} ({one_line(spec.instruction, 120) or spec.role}) {steps[step_id].status}: "
        + (_brief(results[step_id]) if step_id in results else steps[step_id].error or "")
        for step_id, spec in (await task.specs(ids) if summarizer else {}).items()
    ]
    refs = [f"{'result' if step_id in results else 'error'}:{step_id}" for step_id in ids]
    latest = Digest(top[-1].number + 1 if top else 1, 0, len(ids), await text_for(profile, records), refs, profile)
    made = [latest]
    while len(peers := [digest for digest in top if digest.level == latest.level]) >= DIGESTS_A_DIGEST - 1:
        stored = await task.fields("digests", [str(digest.number) for digest in peers])
        group = [*(msgspec.json.decode(row, type=Digest) for row in stored.values()), latest]
        profile = merge([digest.profile for digest in group if digest.profile])
        text = await text_for(profile, [digest.text for digest in group])
        refs = [f"digest:{digest.number}" for digest in group]
        latest = Digest(latest.number + 1, latest.level + 1, sum(each.steps for each in group), text, refs, profile)
        made.append(latest)
        top = top[: -len(peers)]
    rows = ["index", msgspec.json.encode([*top, replace(latest, members=[], profile=None)]).decode()]
    for digest in made:
        rows += [str(digest.number), msgspec.json.encode(digest).decode()]
    return "folded" in await task.write("fold", steps=batch, digest=made[0].number, index=index or "", rows=rows)


def _brief(stored: str) -> str:
    return bulky.preview if (bulky := bulky_of(stored)) else as_text(stored)
