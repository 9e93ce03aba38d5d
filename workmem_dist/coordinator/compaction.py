"""Folds finished steps that nothing needs into digests. The originals stay."""

import inspect
import logging
from collections.abc import Awaitable, Callable

import anyio
import msgspec

from workmem_dist.client.waiting import in_thread
from workmem_dist.model.bulky import bulky_of
from workmem_dist.model.stored import Digest
from workmem_dist.model.values import as_text, clean_text
from workmem_dist.store.task_store import TaskStore

Summarize = Callable[[str], str | Awaitable[str]]

STEPS_A_DIGEST = 32
DIGESTS_A_DIGEST = 8
DIGEST_CHARACTERS = 400
SUMMARY_SECONDS = 30

log = logging.getLogger("workmem_dist")


async def compact(task: TaskStore, summarize: Summarize | None) -> None:
    while batch := (await task.write("foldable", size=STEPS_A_DIGEST)).get("steps"):
        (index,) = await task.read(("HGET", "digests", "index"))
        top = msgspec.json.decode(index or "[]", type=list[Digest])
        ids = [step_id for step_id, _ in batch]
        steps, results = await task.steps(ids), await task.fields("results", ids)
        lines = [f"{step_id}: {_brief(results.get(step_id)) or step.error}" for step_id, step in steps.items()]
        refs = [f"{'result' if step_id in results else 'error'}:{step_id}" for step_id in ids]
        made = [Digest(top[-1].number + 1 if top else 1, 0, len(ids), await _sum_up(lines, summarize), refs)]
        top.append(made[0])
        while len(group := [digest for digest in top if digest.level == made[-1].level]) >= DIGESTS_A_DIGEST:
            text = await _sum_up([digest.text for digest in group], summarize)
            members = [f"digest:{digest.number}" for digest in group]
            made.append(
                Digest(made[-1].number + 1, made[-1].level + 1, sum(digest.steps for digest in group), text, members)
            )
            top = [*top[: -len(group)], made[-1]]
        rows = ["index", msgspec.json.encode([msgspec.structs.replace(digest, members=[]) for digest in top]).decode()]
        for digest in made:
            rows += [str(digest.number), msgspec.json.encode(digest).decode()]
        await task.write("fold", steps=batch, digest=made[0].number, index=index or "", rows=rows)


def _brief(stored: str | None) -> str | None:
    if stored is None:
        return None
    return bulky.preview if (bulky := bulky_of(stored)) else as_text(stored)[:DIGEST_CHARACTERS] or '""'


async def _sum_up(lines: list[str], summarize: Summarize | None) -> str:
    text = "\n".join(lines)
    if summarize:
        try:
            with anyio.fail_after(SUMMARY_SECONDS):
                summary = await in_thread(summarize, text)
                summary = await summary if inspect.isawaitable(summary) else summary
            if isinstance(summary, str) and summary.strip() and len(summary) <= len(text):
                return clean_text(summary)
            log.warning("summarize did not return a shorter text, so the digest is cut from the original")
        except Exception:
            log.warning("summarize failed, so the digest is cut from the original", exc_info=True)
    return text[:DIGEST_CHARACTERS]
