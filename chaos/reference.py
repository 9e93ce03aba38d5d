"""How a plan must end: its steps run once, one by one, with the corrected facts."""

from typing import NamedTuple

from chaos.plans import Plan, Spec, added_by, fails, takes_result, value_of


class Expected(NamedTuple):
    status: str
    specs: dict[str, Spec]
    values: dict[str, int]
    failed: set[str]
    skipped_for_failure: set[str]


def expect(plan: Plan) -> Expected:
    facts, queue = plan.facts | dict(plan.corrections), list(plan.specs)
    values: dict[str, int] = {}
    failed, tolerated, skipped, acted = set[str](), set[str](), set[str](), set[str]()
    for spec in queue:
        is_clear = all(parent in values or parent in tolerated for parent in spec.after)
        has_failure = any(parent in failed or parent in skipped for parent in spec.after)
        if not {"succeeded": is_clear, "failed": has_failure, "always": True}[spec.when]:
            if any(parent in skipped or parent in failed - tolerated for parent in spec.after):
                skipped.add(spec.id)
            continue
        taken = [parent for parent in spec.after if parent in values and takes_result(spec, parent in acted)]
        seen = [facts[key] for key in spec.reads] + [values[parent] for parent in taken]
        value = value_of(spec, seen)
        if fails(spec, value):
            failed.add(spec.id)
            if spec.allow_failure:
                tolerated.add(spec.id)
        else:
            values[spec.id] = value
            if "once" in spec.does:
                acted.add(spec.id)
            queue += added_by(spec, value)
    status = "failed" if failed - tolerated else "succeeded"
    return Expected(status, {spec.id: spec for spec in queue}, values, failed, skipped)
