"""Sums up finished steps that nothing needs in digests, and digests in larger ones. The originals stay."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from workmem_dist.context.digests import merge, profile_of, render
from workmem_dist.coordinator.summaries import Summarize as Summarize
from workmem_dist.coordinator.summaries import Summarizer, prompt_for
from workmem_dist.model.bulky import brief
from workmem_dist.model.digests import Digest, Profile
from workmem_dist.model.shape import one_line
from workmem_dist.store.namespace import Namespace
from workmem_dist.store.schema.requests import Seen
from workmem_dist.store.schema.rows import StepRow
from workmem_dist.store.tasks import TaskStore

STEPS_A_DIGEST = 32
DIGESTS_A_DIGEST = 8
EMPTIED = "No steps: all that this digest covered were reopened."

# Each coordinator has its own Namespace, and remembers across tasks that its summariser hangs.
_summarizers: WeakKeyDictionary[Namespace, Summarizer] = WeakKeyDictionary()


async def compact(task: TaskStore, summarize: Summarize | None) -> None:
    """Rebuilds stale digests, then sweeps the finished steps once, oldest first. Breaking off leaves the chore due."""
    summarizer = _summarizers.get(task.namespace) if summarize else None
    if summarize and not (summarizer and summarizer.summarize is summarize):
        summarizer = _summarizers[task.namespace] = Summarizer(summarize)
    stale = await task.digests.stale()
    for place_in_line, number in enumerate(stale, 1):
        next_stale = stale[place_in_line] if place_in_line < len(stale) else None
        if not await _rebuild(task, number, next_stale, summarizer):
            return
    batch: list[Seen] = []
    place = None
    while True:
        found, place = await task.digests.sweep(STEPS_A_DIGEST - len(batch), place)
        if not place:
            return
        batch += found
        if len(batch) == STEPS_A_DIGEST:
            if not await _add_digest(task, batch, summarizer):
                return
            batch = []


async def _add_digest(task: TaskStore, batch: list[Seen], summarizer: Summarizer | None) -> bool:
    """False if the steps or the digests changed meanwhile, in which case nothing is stored."""
    was = await task.digests.top()
    latest = await _of_steps(task, was.next_number, await task.steps.get(seen.step for seen in batch), summarizer)
    top, made = was.digests, [latest]
    while len(peers := [digest for digest in top if digest.level == latest.level]) >= DIGESTS_A_DIGEST - 1:
        group = [*await task.digests.get(digest.number for digest in peers), latest]
        latest = await _of_digests(task, latest.number + 1, group, summarizer)
        made.append(latest)
        top = top[: -len(peers)]
    return await task.digests.add(batch, made, was, [*top, latest])


async def _rebuild(task: TaskStore, number: int, next_stale: int | None, summarizer: Summarizer | None) -> bool:
    """Writes a digest anew without its reopened steps, and the digests above it. False as for `_add_digest`."""
    was = await task.digests.top()
    families = [await task.digests.get(digest.number for digest in was.digests)]
    # A digest's number is higher than all below it, and lower than all in its later siblings.
    while (holder := next((each for each in families[-1] if each.number >= number), None)) and holder.level:
        families.append(await task.digests.get(int(_named(ref)) for ref in holder.members))
    if not holder or holder.number != number:
        return False  # Another coordinator has emptied it.
    members = await task.steps.get(map(_named, holder.members))
    steps = {step_id: step for step_id, step in members.items() if step.digest == number}
    made = [await _of_steps(task, number, steps, summarizer)]
    while True:
        family = [made[-1] if each.number == made[-1].number else each for each in families.pop()]
        if not families:
            break
        parent = next(each.number for each in families[-1] if each.number >= number)
        # A model is asked only once the last stale digest below the parent is rebuilt.
        again = next_stale is not None and next_stale < parent
        made.append(await _of_digests(task, parent, family, None if again else summarizer))
    return await task.digests.replace([Seen(name, step.changed) for name, step in steps.items()], made, was, family)


async def _of_steps(
    task: TaskStore, number: int, steps: Mapping[str, StepRow], summarizer: Summarizer | None
) -> Digest:
    results = await task.steps.results([step_id for step_id, step in steps.items() if step.status == "succeeded"])
    profile = merge(
        [
            profile_of(step_id, step.status, step.role, step.error, results.get(step_id))
            for step_id, step in steps.items()
        ]
    )
    records = [
        f"{step_id} ({one_line(spec.instruction, 120) or spec.role}) {steps[step_id].status}: "
        + (brief(results[step_id]) if step_id in results else steps[step_id].error or "")
        for step_id, spec in (await task.steps.specs(steps) if summarizer else {}).items()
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
    goal = (await task.header()).goal
    return await summarizer.summary(prompt_for(brief(goal), default, records)) or default


def _named(ref: str) -> str:
    return ref.partition(":")[2]
