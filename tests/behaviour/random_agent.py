"""The agent that carries out a random plan, and keeps an account of what each run saw and did."""

import asyncio
import re
import zlib
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from random_plans import CHAINED, acts, added_by, describe, spawned_by

from workmem_dist import NotFound, PermanentError, Retry

ROOM = 50_000


class Run(NamedTuple):
    step: str
    seen: dict
    account: str


async def text_by(claim, way, label):
    """All that one way of reading shows, of which the step takes only the label's values."""
    name = label[1:] if label[0] == "r" else label
    ref = f"result:{name}" if label[0] == "r" else f"fact:{name}"
    match way:
        case "get":
            return f"{label} {await claim.get(label)}"
        case "result":
            return await claim.result(name)
        case "read":
            return f"{label} {(await claim.read(ref)).text}"
        case "facts" | "plan" | "index":
            return (await claim.read(way, budget=ROOM)).text
        case "search":
            return " ".join(hit.text for hit in await claim.search(label))
        case "found_note":
            return " ".join(
                [(await claim.read(hit.ref)).text for hit in await claim.search(label) if label in hit.text]
            )
        case "get_fact":
            return f"{label} {await claim.call_tool('get_fact', {'key': label})}"
        case "read_tool":
            return await claim.call_tool("read", {"ref": ref})
        case "search_tool":
            return await claim.call_tool("search", {"query": label})
    options = {"context": {}, "pin": {"pin": [name]}, "query": {"query": label}}[way]
    return (await claim.context(ROOM, **options)).text


async def take(claim, way, label):
    try:
        text = await text_by(claim, way, label)
    except NotFound:
        return []
    pattern = r"\btally[ :=]+(\d+)" if label == "tally" else rf"\b{label} is (\d+)"
    return sorted(set(map(int, re.findall(pattern, text))))


async def take_all(claim, reads):
    return {f"{way}({label})": await take(claim, way, label) for way, label in reads}


def value_of(seen, script):
    return (zlib.crc32(repr(seen).encode()) + script["offset"]) % script["modulus"]


async def lose_unless_chosen(claim, judge, place, count):
    chosen = int((await claim.get(judge))[-1])
    if chosen < count and chosen != place and place % 2:
        await claim.receive("never")
    if chosen != place:
        raise PermanentError("not chosen")


async def look(claim):
    script = claim.step.input  # What a parent reads before its children must not depend on their work.
    seen = await take_all(claim, [read for read in script["reads"] if "spawn" not in script or read[1] not in CHAINED])
    inputs, errors = await claim.inputs(), await claim.errors()
    # A step that acted and was withdrawn still shows to those that clear up after it, unlike in a fresh run.
    clears_up = claim.step.when != "succeeded"
    for parent in sorted({*inputs, *errors}):
        if not (clears_up and acts(parent)):
            seen[parent] = "error" if parent in errors else inputs[parent]
    return seen


async def write(claim, does, value):
    name = claim.step.id
    if "set" in does and value % 3:
        await claim.set(f"f{name}", f"f{name} is {value}")
    if "count" in does and value:
        await claim.increment("count", value)
    if "list" in does and value % 2 == 0:
        await claim.append("list", f"{name}={value}")
    if "update" in does:
        await claim.update("sum", lambda total: total + value, default=0)
    if "note" in does and value % 4:
        await claim.note(f"n{name} is {value}")
    if "constrain" in does and value % 4:
        await claim.constrain(f"c{name} is {value // 2}", met=bool(value % 2))
    if "slot" in does and value % 3:
        await (claim.set("slot", f"slot is {value}") if value % 3 == 1 else claim.unset("slot"))
    if "tally" in does and value % 3:
        await claim.increment("tally", value)
    if "trail" in does and value % 3:
        await claim.append("trail", f"trail is {value}")


class Agent:
    """`runs` and `effects` are by task. An effect is a step and the attempt that acted."""

    def __init__(self, rng):
        self.runs, self.effects, self._rng = defaultdict(list), defaultdict(list), rng
        self.racers, self._retried = set(), set()

    async def delegate(self, claim, seen):
        script = claim.step.input
        spawn = script["spawn"]

        async def plan():
            """A model takes a context, and words its plan differently each time."""
            if spawn["planned_by"] != "model":
                return [value_of(seen, script), None]
            await claim.context(ROOM)
            return [value_of(seen, script), self._rng.random()]

        async def start(steps):
            steps = [replace(step, input=step.input | {"wording": wording}) for step in steps]
            outcome = await claim.spawn(steps, until=spawn["until"])
            return [outcome.status, outcome.results, sorted(outcome.errors)]

        value, wording = await (plan() if spawn["planned_by"] == "code" else claim.memo("plan", plan))
        batches = spawned_by(claim.step.id, script, value)
        found = await asyncio.gather(*map(start, batches)) if spawn["together"] else [await start(b) for b in batches]
        chained = [read for read in script["reads"] if read[1] in CHAINED]
        return {"children": found} | await take_all(claim, spawn["reads"] + chained)

    async def handle(self, claim):
        name, script = claim.step.id, claim.step.input
        if "race" in script:
            self.racers.add(name)
            await lose_unless_chosen(claim, *script["race"])
        does, seen = script["does"], await look(claim)
        if "spawn" in does:
            seen |= await self.delegate(claim, seen)
        if "retry" in does and (claim.task_id, name) not in self._retried:
            self._retried.add((claim.task_id, name))
            raise Retry(0)
        await asyncio.sleep(self._rng.choice([0, 0, 0.002]))  # Varies the interleaving.
        value = value_of(seen, script)
        fails = "fail" in does and value % 3 == 0 and "race" not in script
        added, before = added_by(claim.step, value) if "plan" in does else ([], [])
        account = f"{describe(claim.step)}: saw {seen} -> {value}" + " FAILS" * fails
        account += f" adds {[step.id for step in added]} before {before}" * ("plan" in does)
        self.runs[claim.task_id].append(Run(name, seen, account))

        async def act(key):
            self.effects[claim.task_id].append((name, claim.attempt))
            return value

        result = f"r{name} is {value}"
        if "ask" in does and value % 2:
            result += f", told {await claim.ask(f'Is {value} right?')}"
        is_under_a_racer = any(name.startswith(f"{racer}/") for racer in self.racers)  # An effect outlasts a loss.
        if "act" in does and value % 5 and not is_under_a_racer:
            result += f", paid {await claim.once('pay', act, idempotent=script['offset'] % 2)}"
        await write(claim, does, value)
        if script.get("wording"):
            await claim.set(f"wording {name}", script["wording"])
        if added:
            await claim.add_steps(added, before=before)
        if fails:
            raise PermanentError("unlucky")
        return result
