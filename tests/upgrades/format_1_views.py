"""What the public API shows of a namespace, as JSON. It names the released fields, so later ones make no difference."""

import hashlib
import json
from contextlib import suppress

import msgspec

from workmem_dist import NotFound

RECORD = "key value scope task_id at goal step_id author"
EVENT = "id type task_id step_id at data"
QUERIES = [("invoices", "acme"), ("refund policy", "acme"), ("door code", "acme"), ("office", None)]


def fields(record, names):
    return {name: msgspec.to_builtins(getattr(record, name)) for name in names.split()}


async def whole(task, ref):
    text, offset = "", 0
    while offset is not None:
        page = await task.read(ref, offset=offset, budget=50_000)
        text, offset = text + page.text, page.next
    return text


async def view_of_namespace(memory):
    monitor = [fields(event, EVENT) async for event in memory.events(follow=False)]
    by_task = {}
    for event in monitor:
        by_task.setdefault(event["task_id"], []).append([event["type"], event["step_id"], event["at"]])
    view = {
        "tasks": [fields(task, "id goal status counts created_at ended_at") for task in await memory.tasks()],
        "session": [fields(turn, "role text at") for turn in await memory.session("chat").history()],
        "records": sorted([fields(record, RECORD) async for record in memory.export_records()], key=json.dumps),
        "recalled": [[fields(r, RECORD) for r in await memory.recall(query, scope=scope)] for query, scope in QUERIES],
        # The tasks' own events are kept in full, so a hash will do for these copies.
        "monitor": {id: hashlib.sha256(json.dumps(events).encode()).hexdigest() for id, events in by_task.items()},
    }
    return json.loads(json.dumps(view))


async def view_of_task(task):
    """It leaves out the reasons for waiting, which are worded from the time of day."""
    snapshot = await task.snapshot()
    view = fields(snapshot, "status facts id goal constraints counts created_at ended_at spent spend_limit")
    view["steps"] = {id: fields(s, "status attempts error role worker question") for id, s in snapshot.steps.items()}
    view["versions"] = {key: fields(await task.fact(key), "value version author") for key in snapshot.facts}
    view["events"] = [fields(event, EVENT) async for event in task.events(follow=False)]
    view |= {"results": {}, "contexts": {}, "refs": {}}
    for id in snapshot.steps:
        with suppress(NotFound):
            view["results"][id] = await task.result(id)
    for id in [None, *(id for id, step in snapshot.steps.items() if step.attempts)]:
        if seen := await task.contexts(id):
            names = "step_id attempt budget tokens sections held omitted text"
            view["contexts"][id or ""] = [fields(context, names) for context in seen]
    refs = [f"{kind}:{number}" for kind in ("note", "digest") for number in range(1, 12)]
    for ref in refs + [f"earlier:{id}" for id, step in snapshot.steps.items() if step.attempts > 1]:
        with suppress(NotFound):
            view["refs"][ref] = await whole(task, ref)
    return json.loads(json.dumps(view))
