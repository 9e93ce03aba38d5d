"""Random plans in which each step takes only what a fresh run determines: initial facts and its ancestors' work.

A label names what a step can take: `fa` is an initial fact, and `fs1`, `rs1`, `ns1` and `cs1` are the fact, result,
note and constraint of step `s1`. One chain of steps also writes `slot`, `tally` and `trail`.
"""

import random
from dataclasses import replace

from workmem_dist import Step

BASE = ["fa", "fb", "fc"]
HABITS = ["set", "count", "list", "update", "note", "constrain", "fail", "ask", "act", "plan", "spawn", "retry"]
FACT_WAYS = ["get", "read", "facts", "index", "search", "get_fact", "read_tool", "search_tool", "context", "pin"]
WAYS = {
    "f": FACT_WAYS,
    "r": ["result", "read", "plan", "index", "search", "read_tool", "search_tool", "pin"],
    "n": ["search", "search_tool", "found_note"],
    "c": ["context"],
    "slot": FACT_WAYS,
    "tally": ["get", "read", "facts", "get_fact", "pin", "query"],
    "trail": ["get", "read", "search", "pin"],
}
LEAVES = {"set": "f", "note": "n", "constrain": "c"}
CHAINED = ["slot", "tally", "trail"]
LARGEST_TREE = 12


def acts(step_id):
    return step_id.endswith("p")


def random_plan(rng):
    """Each plan uses only some habits and ways of reading, so that those meet often and a failure is short."""
    ways = sorted({way for ways in WAYS.values() for way in ways})
    style = {"habits": [habit for habit in HABITS if rng.random() < 0.5], "ways": ["get", *rng.sample(ways, 3)]}
    if rng.random() < 0.5:
        style["habits"].append(rng.choice(["plan", "spawn"]))
    count = rng.randrange(2, 5) if "spawn" in style["habits"] else rng.randrange(3, 9)  # Trees grow fast.
    steps = _steps(rng, "s", count, style, above={}, value=None, outer=[])
    while "spawn" in style["habits"] and _size(steps) > LARGEST_TREE:
        steps = _steps(rng, "s", count, style, above={}, value=None, outer=[])
    return _with_chain(rng, steps, style) if rng.random() < 0.4 else steps


def _size(steps, prefix=""):
    size = len(steps)
    for step in steps:
        name = prefix + step.id
        if "spawn" in step.input:
            size += sum(_size(batch, f"{name}/") for batch in spawned_by(name, step.input, None))
        if "plan" in step.input:
            size += _size(added_by(step, 0)[0])
    return size


def added_by(step, value):
    """The steps that a planner adds for this value, and those that must wait for them."""
    script = step.input
    plan = script["plan"]
    joins = plan["joins"] == "always" or (plan["joins"] == "sometimes" and value % 2)
    outer = plan["before"] if plan["joins"] == "always" else []
    above = script["above"] | {step.id: _labels(step.id, script)}
    rng = random.Random(plan["seed"])
    steps = _steps(rng, f"{step.id}x", rng.randrange(1, 4), plan["style"], above, value, outer)
    return steps, plan["before"] if joins and steps else []


def spawned_by(name, script, value):
    """A step's batches of children for this value. Without a value, all that it may spawn."""
    spawn, batches = script["spawn"], []
    rng = random.Random(spawn["seed"])
    for letter in "jk"[: spawn["batches"]]:
        steps = _steps(rng, f"{name}/{letter}", rng.randrange(1, 4), spawn["style"], script["above"], value, None)
        if spawn["until"] == "first":  # A fact lets at most one succeed, so that the winner is certain.
            places = [[spawn["judge"], place, len(steps)] for place in range(len(steps))]
            steps = [replace(s, input=s.input | {"race": place}) for s, place in zip(steps, places, strict=True)]
        if steps and not batches:  # The first child joins its parent's chain.
            own = steps[0].input
            own["does"] = own["does"] + [habit for habit in script["does"] if habit in CHAINED]
            own["reads"] = own["reads"] + [read for read in script["reads"] if read[1] in CHAINED]
        batches.append([replace(step, id=_short(step.id), after=[*map(_short, step.after)]) for step in steps])
    return batches


def _short(step_id):
    return step_id.rpartition("/")[2]


def _labels(name, script):
    """A step that acted keeps its result in view after a withdrawal, so only `inputs()` takes that."""
    labels = [f"r{name}"] * (not acts(name)) + [LEAVES[habit] + name for habit in LEAVES if habit in script["does"]]
    return labels + script.get("spawn", {}).get("labels", [])


def _add_spawn(rng, name, script, style):
    """Its `reads` come after the wait, and take the children's work."""
    until = rng.choice(["all", "all", "first"])
    spawn = {"seed": rng.randrange(10**6), "style": style | {"race": until == "first"}, "until": until}
    spawn |= {"batches": rng.choice([1, 1, 2]), "together": rng.random() < 0.5, "judge": rng.choice(BASE)}
    script["spawn"] = spawn | {"planned_by": rng.choice(["code", "memo", "model"])}
    children = [child for batch in spawned_by(name, script, None) for child in batch]
    labels = [label for child in children for label in _labels(f"{name}/{child.id}", child.input)]
    reads = [_reading(rng, label, label[0], style) for label in rng.sample(labels, min(len(labels), 2))]
    script["spawn"] |= {"labels": labels, "reads": reads}


def _steps(rng, prefix, count, style, above, value, outer):
    """`value` is the planner's. It drops some steps and changes others, and leaves the rest the same."""
    steps, are_children = {}, outer is None
    for number in range(count):
        own = random.Random(rng.random())
        does = sorted({habit for habit in style["habits"] if own.random() < 0.4})
        too_deep = ["plan", "spawn"] * (prefix.count("x") + prefix.count("/") > 1) + ["plan"] * are_children
        does = [habit for habit in does if habit not in too_deep]
        name = f"{prefix}{number}{'p' * ('act' in does)}"
        tree = random.Random(own.random())
        fate = "same" if value is None else own.choice(["same", "dropped", "dropped", "changed", "moved"])
        if fate == "dropped" and (value + number) % 2:
            continue
        script = {"does": does, "modulus": own.choice([2, 3, 6, 1000]), "offset": own.randrange(6)}
        script["offset"] += value if fate == "changed" else 0
        place = random.Random(own.random() + (value % 2 if fate == "moved" else 0))
        candidates = [*steps, *above] if not are_children else [] if style["race"] else [*steps]
        after = place.sample(candidates, min(len(candidates), place.choice([0, 1, 1, 2])))
        script["above"] = dict(above)
        for parent in (steps[parent] for parent in after if parent in steps):
            script["above"] |= parent.input["above"] | {parent.id: _labels(parent.id, parent.input)}
        labels = sorted(label for labels in script["above"].values() for label in labels)
        taken = own.sample(BASE, own.choice([0, 1, 1, 2])) + own.sample(labels, min(len(labels), own.randrange(4)))
        script["reads"] = [_reading(own, label, label[0], style) for label in taken]
        if "plan" in does:
            joins = own.choice(["never", "always", "always", "sometimes"])
            script["plan"] = {"seed": own.randrange(10**6), "style": style, "joins": joins, "before": []}
        if "spawn" in does:
            _add_spawn(tree, name, script, style)
        when = own.choice(["succeeded"] * 5 + ["always", "always", "failed"]) if after else "succeeded"
        steps[name] = Step(name, after=after, input=script, when=when, allow_failure=own.random() < 0.5)
    for step in steps.values():
        if "plan" in step.input:  # Only a step that waits for the planner is sure not to have started.
            waiting = [other.id for other in steps.values() if step.id in other.after] + outer
            step.input["plan"]["before"] = waiting[step.input["offset"] % 2 :][:2] or waiting
    return list(steps.values())


def _reading(rng, label, kind, style):
    return [rng.choice([way for way in WAYS[kind] if way in style["ways"]] or WAYS[kind][:1]), label]


def _with_chain(rng, steps, style):
    """Several steps write the same facts in a fixed order. Those in line with all of them may read these."""

    def in_line(one, other):
        return one is other or one.id in other.input["above"] or other.id in one.input["above"]

    chain = []
    for step in sorted(steps, key=lambda step: -len(step.input["above"])):
        if all(in_line(step, link) for link in chain) and rng.random() < 0.7:
            chain.append(step)
    changed = []
    for step in steps:
        does = rng.sample(CHAINED, 2) if step in chain else []
        labels = rng.sample(CHAINED, rng.randrange(3)) if all(in_line(step, link) for link in chain) else []
        reads = step.input["reads"] + [_reading(rng, label, label, style) for label in labels]
        changed.append(replace(step, input=step.input | {"does": step.input["does"] + does, "reads": reads}))
    return changed


def describe(step):
    script = step.input
    parts = [step.id, f"after {','.join(step.after)}" * bool(step.after)]
    parts += [f"when={step.when}" * (step.when != "succeeded"), "allow_failure" * step.allow_failure]
    parts += [f"{way}({label})" for way, label in script["reads"]]
    parts += [f"does {','.join(script['does'])}" * bool(script["does"])]
    parts += [f"{key}={script['spawn'][key]}" for key in ("until", "together", "planned_by") if "spawn" in script]
    return " ".join(filter(None, parts))
