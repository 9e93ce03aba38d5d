"""Makes up the orders and the invoices for them. Some invoices overcharge."""

import random
from decimal import Decimal

from msgspec import Struct

# Euros for one unit of each currency. Amounts are decimal strings, because floats cannot hold cents.
RATES = {"EUR": "1", "USD": "0.92", "GBP": "1.17", "CHF": "1.04", "SEK": "0.088"}
GOODS = ("bearings", "cable drums", "filters", "gaskets", "hinges", "pallets", "relays", "valves")
CENT = Decimal("0.01")


class Order(Struct, frozen=True):
    id: str
    supplier: str
    total_eur: Decimal


class Purchase(Struct, frozen=True):
    """An order, and the text of the invoice that came for it."""

    order: Order
    invoice_id: str
    invoice_text: str
    overcharged: bool


def generate(count: int = 40, seed: int = 7) -> list[Purchase]:
    chance = random.Random(seed)
    overcharged = chance.sample(range(count), count // 8)
    return [_purchase(number, number in overcharged, chance) for number in range(count)]


def _purchase(number: int, overcharged: bool, chance: random.Random) -> Purchase:
    invoice_id, order_id, supplier = (
        f"INV-{1001 + number}",
        f"PO-{5001 + number}",
        f"Supplier {chance.choice('ABCDEF')}",
    )
    currency = list(RATES)[number % len(RATES)]
    rate = Decimal(RATES[currency])
    lines = [f"Invoice: {invoice_id}", f"From: {supplier}", f"Order: {order_id}", f"Currency: {currency}"]
    agreed = Decimal(0)
    for goods in chance.sample(GOODS, chance.randint(2, 5)):
        quantity, price = chance.randint(2, 30), (chance.randint(1000, 9000) * CENT / rate).quantize(CENT)
        agreed += quantity * price
        lines.append(f"{quantity} x {goods} at {price}")
    if overcharged:
        lines.append(f"1 x handling at {(chance.randint(20, 200) / rate).quantize(CENT)}")
    order = Order(order_id, supplier, (agreed * rate).quantize(CENT))
    return Purchase(order, invoice_id, "\n".join(lines), overcharged)
