"""Plans that a model wrote."""

from collections.abc import Collection
from typing import Any

from workmem_dist.model.plan import Step


def parse_plan(text_or_data: Any, *, roles: Collection[str] | None = None, known: Collection[str] = ()) -> list[Step]:
    raise NotImplementedError


def plan_schema(roles: Collection[str] | None = None) -> dict[str, Any]:
    raise NotImplementedError
