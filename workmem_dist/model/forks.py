"""What a forked child must not share with its parent: connections, threads, locks and its own ids."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_renewals: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_left_alone: list[object] = []


def after_fork(owner: T, renew: Callable[[T], None]) -> None:
    """Each forked child calls `renew(owner)` before anything else, for as long as the owner lives."""
    _renewals[owner] = renew


def leave_alone(*inherited: object) -> None:
    """Keeps the parent's things from being collected, which would close them under the parent."""
    _left_alone.extend(inherited)


def _renew_all() -> None:
    for owner, renew in list(_renewals.items()):
        renew(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
