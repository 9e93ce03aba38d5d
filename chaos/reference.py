"""How a plan must end: its steps run once, one by one, with the corrected facts."""

from collections.abc import Container
from typing import NamedTuple

from chaos.plans import Plan, Spec, added_by, children_of, fails, racers_of, takes_result, value_of


class Expected(NamedTuple):
    status: str
    specs: dict[str, Spec]
    values: dict[str, int]
    failed: set[str]
    skipped_for_failure: set[str]


def expect(plan: Plan, standing: Container[str] = ()) -> Expected:
    """Any child may win a race, so the winner is the first of them that is in `standing`."""
    facts, specs = plan.facts | dict(plan.corrections), dict[str, Spec]()
    values: dict[str, int] = {}
    failed, tolerated, skipped, acted = set[str](), set[str](), set[str](), set[str]()

    def run(spec: Spec) -> list[Spec]:
        """Returns the steps that it adds."""
        specs[spec.id] = spec
        is_clear = all(parent in values or parent in tolerated for parent in spec.after)
        has_failure = any(parent in failed or parent in skipped for parent in spec.after)
        if not {"succeeded": is_clear, "failed": has_failure, "always": True}[spec.when]:
            if any(parent in skipped or parent in failed - tolerated for parent in spec.after):
                skipped.add(spec.id)
            return []
        taken = [parent for parent in spec.after if parent in values and takes_result(spec, parent in acted)]
        seen = [facts[key] for key in spec.reads] + [values[parent] for parent in taken]
        value = value_of(spec, seen)
        racers = racers_of(spec, value)
        children = children_of(spec, value) + sorted(racers, key=lambda racer: racer.id not in standing)[:1]
        for child in children:
            run(child)
        tolerated.update(child.id for child in children if child.id in failed)
        value = value_of(spec, seen + [values[child.id] for child in children if child.id in values])
        if fails(spec, value):
            failed.add(spec.id)
            if spec.allow_failure:
                tolerated.add(spec.id)
            return []
        values[spec.id] = value
        if "once" in spec.does:
            acted.add(spec.id)
        return added_by(spec, value)

    queue = list(plan.specs)
    for spec in queue:
        queue += run(spec)
    status = "failed" if failed - tolerated else "succeeded"
    return Expected(status, specs, values, failed, skipped)
