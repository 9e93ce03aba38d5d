"""Stands where a real shop calls its payment provider. It moves no money."""

from decimal import Decimal

from msgspec import Struct

# What the provider would have on its books: an amount for each call, negative for a refund.
ledger: list[Decimal] = []


class Payment(Struct):
    """It holds the amount, so a redone step that keeps this receipt reports what was really paid."""

    reference: str
    amount: Decimal


def transfer(amount: Decimal, idempotency_key: str) -> Payment:
    """Books every call, even a repeated one, so only `once` stands between a retry and a second charge."""
    ledger.append(amount)
    return Payment(f"payment-{idempotency_key}", amount)
