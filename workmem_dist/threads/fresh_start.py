"""How large the context is that opens a conversation, or takes the place of one that has outgrown its budget."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from workmem_dist.errors import BudgetTooSmall

T = TypeVar("T")
# Shares of the budget for a context: beside the newest turn, and at most. The rest is for the turns that follow.
OPENING, MOST_OPENING = 0.4, 0.85
GO_ON = "Go on from here."


async def opening_context(context: Callable[[int], Awaitable[T]], budget: int, newest: int) -> T:
    """Has `newest` tokens more for the newest turn, and leaves room for more unless its protected parts need it."""
    most = int(budget * MOST_OPENING)
    for tokens in (min(int(budget * OPENING) + newest, most), most):
        try:
            return await context(tokens)
        except BudgetTooSmall:
            continue
    return await context(budget)
