"""Copies what a task marked into the long-term store. Only then does the task succeed."""

import hashlib
import logging
from typing import Any

from workmem_dist.client.session import LONGEST_TURN, Session
from workmem_dist.client.superseding import supersede
from workmem_dist.errors import NotFound, WorkmemError
from workmem_dist.longterm.protocol import Origin
from workmem_dist.model.records import Record
from workmem_dist.model.stored import moment
from workmem_dist.model.values import as_text, decode, encode
from workmem_dist.runtime.services import Services
from workmem_dist.store.task_store import TaskStore, pages, parse_step, parse_task

RECORDS_A_BATCH = 50
LONGEST_CONCLUSION = 4000  # characters of each value in the session; the record has all of it
log = logging.getLogger("workmem_dist")


async def promote(task: TaskStore, services: Services) -> None:
    """Safe to repeat from any point: each record has an id that the store takes once."""
    ((row, stored_goal),) = await task.read(("HMGET", "task", "state", "goal"))
    state, goal, marks = parse_task(row), await task.value(stored_goal), await task.links("promote")
    conclusions = []
    try:
        store = await services.writable_store()
        if state.superseding:
            return await supersede(task, state, store)
        if state.promoting_at is None:
            return
        for page in pages(marks, RECORDS_A_BATCH):
            records = {}
            for mark in page:
                kind, key = mark.split("\t")
                if found := await _marked(task, kind, key):
                    value, step_id, version = found
                    author = (await task.steps([step_id]))[step_id].role if step_id else None
                    record = Record(
                        key, value, state.scopes[0], task.id, moment(state.promoting_at), goal, step_id, author
                    )
                    conclusions.append(f"{key}: {as_text(encode(value))[:LONGEST_CONCLUSION]}")
                    records[f"{task.keys.handle}:{kind}:{key}:{version}"] = record
            await store.add(records, Origin(task.keys.handle, state.epoch))
        if state.session and conclusions and (await task.state()).epoch == state.epoch:
            text = "\n".join(conclusions)[:LONGEST_TURN]
            once = hashlib.sha256(f"{task.keys.handle}\t{text}".encode()).hexdigest()[:32]
            await Session(task.namespace, state.session)._add_once(once, "assistant", text, state.scopes[0])
    except NotFound:
        raise
    except Exception as error:
        trouble = str(error) if isinstance(error, WorkmemError) else f"{type(error).__name__}: {error}"
        if trouble != state.trouble:
            log.warning("task %r waits for the long-term store: %s", task.id, trouble)
        await task.write("promoted", epoch=state.epoch, trouble=trouble[:1000])
    else:
        await task.write("promoted", epoch=state.epoch, records=len(marks))


async def _marked(task: TaskStore, kind: str, key: str) -> tuple[Any, str | None, int] | None:
    """The value, the step that wrote it, and its version."""
    if kind == "step":
        row, stored = await task.read(("HGET", "steps", key), ("HGET", "results", key))
        return (await task.value(stored), key, parse_step(row).changed) if stored else None
    fact = await task.fact(key)
    return (decode(await task.fact_json(key, fact)), fact.author, fact.version) if fact.promote else None
