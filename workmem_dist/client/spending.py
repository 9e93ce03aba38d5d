"""A reservation of tokens against a task's spend limit."""

from workmem_dist.model.names import check_count

MAX_TOKENS = 10**13


class Spent:
    """Set `actual` to what was really used. Until then the estimate stays charged."""

    def __init__(self, estimate: int) -> None:
        self.estimate = check_tokens(estimate, "tokens")
        self.actual: int | None = None


def check_tokens(tokens: int, what: str) -> int:
    return check_count(tokens, what, 0, MAX_TOKENS)
