"""From a ref to the whole text that it names."""

import msgspec

from workmem_dist.client.material import Standpoint
from workmem_dist.errors import NotFound
from workmem_dist.model.stored import Digest, FactRow
from workmem_dist.model.values import as_text
from workmem_dist.store.task_store import TaskStore, parse_note, parse_step


async def text_of(task: TaskStore, standpoint: Standpoint, ref: str) -> str:
    kind, _, name = ref.partition(":")
    if kind == "fact":
        if name in standpoint.facts:
            if value := standpoint.facts[name]:
                return as_text(value)
        elif (fact := await task.fact(name)).kind != "unset":
            return as_text(await task.fact_json(name, fact))
    elif kind == "result" and (found := await task.fields("results", [name])):
        return as_text(await task.unpack(found[name]))
    elif kind == "input" and (specs := await task.specs([name])):
        return as_text(await task.unpack(specs[name].input))
    elif kind == "error" and (steps := await task.steps([name])) and (error := steps[name].error):
        return error
    elif kind == "note" and (found := await task.fields("notes", [name])):
        return as_text(await task.unpack(parse_note(found[name]).text))
    elif kind == "digest" and name.isdigit() and (found := await task.fields("digests", [name])):
        digest = msgspec.json.decode(found[name], type=Digest)
        return "\n".join([digest.text, *digest.members])
    elif ref == "index":
        _, (step_rows, facts, notes) = await task.hashes("steps", "facts", "notes")
        refs = [f"fact:{key}" for key in sorted(facts) if FactRow.parse(facts[key]).kind != "unset"]
        refs += [f"result:{step}" for step in sorted(step_rows) if parse_step(step_rows[step]).status == "succeeded"]
        return "\n".join(refs + [f"note:{number}" for number in sorted(notes, key=int)])
    raise NotFound(f"task {task.id!r} has nothing at ref {ref!r:.300}; the ref 'index' lists what it has")
