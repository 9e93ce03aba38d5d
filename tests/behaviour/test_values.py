"""Values come back equal, or are refused with the path."""

import dataclasses
import datetime
import uuid
from decimal import Decimal

import msgspec
import pydantic
import pytest
from driving import claimed
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from workmem_dist import InvalidValue, Step, sync

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Line:
    amount: Decimal


class Order(msgspec.Struct):
    lines: list[Line]


class Invoice(pydantic.BaseModel):
    due: datetime.date
    rate: float = 0.5


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
json_values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


@pytest.fixture
async def task(memory):
    return await memory.create_task("Goal")


def test_any_json_value_comes_back_equal(url, namespace):
    with sync.connect(url, namespace=namespace) as memory:

        @settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
        @given(json_values)
        @example([{}, [], "", "\x00\n\t\\/", "@{}", 2**64, -(2**63) - 1, 0.1 + 0.2, 1.0])
        @example(5e-324)
        @example(1.7976931348623157e308)
        @example(-0.0)
        @example("@")
        @example(nested(100))
        def round_trip(value):
            task = memory.create_task("Goal", [Step("a", input=value)], facts={"given": value})
            claim = memory.claim("default")
            claim.set("staged", value)
            claim.complete(value)
            found = [claim.step.input, task.get("given"), task.get("staged"), task.result("a")]
            # repr tells 1 from 1.0 and True.
            assert list(map(repr, found)) == [repr(value)] * 4

        round_trip()


@pytest.mark.parametrize("digits", [30, 1001, 4300, 5000])
async def test_integers_of_any_size_come_back(task, digits):
    number = -(10**digits) + 1
    await task.set("bare", number)
    await task.set("inside", {"n": [number, 0.5]})
    assert await task.get("bare") - number == 0
    assert (await task.get("inside"))["n"][0] - number == 0


async def test_typed_values_come_back_as_themselves_or_in_json_form(task):
    for value, plain in [
        (Order([Line(Decimal("1.10"))]), {"lines": [{"amount": "1.10"}]}),
        (Line(Decimal("2")), {"amount": "2"}),
        (Invoice(due="2030-01-02"), {"due": "2030-01-02", "rate": 0.5}),
        (datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC), "2030-01-02T00:00:00Z"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (b"\x00\xff", "AP8="),
    ]:
        await task.set("value", value)
        assert (await task.get("value", type=type(value)), await task.get("value")) == (value, plain)


async def test_a_value_of_another_type_is_refused_on_reading(task):
    await task.set("value", {"lines": 3})
    for wanted in (Order, Invoice, int):
        with pytest.raises(InvalidValue, match=wanted.__name__):
            await task.get("value", type=wanted)


async def test_a_lone_surrogate_becomes_the_replacement_character(task):
    await task.set("value", {"k\udc00": "a\ud800b"})
    assert await task.get("value") == {"k\ufffd": "a\ufffdb"}


async def test_what_json_cannot_hold_is_refused_with_its_path(task):
    circle = []
    circle.append(circle)
    for value, said in [
        ({"a": [0, float("nan")]}, r"\['a'\]\[1\].*nan"),
        ([Line(float("inf"))], r"\[0\]\['amount'\].*inf"),
        (Invoice(due="2030-01-02", rate=float("nan")), r"\['rate'\].*nan"),
        ({"a": {1: 0, "1": 0}}, r"\['a'\].*collide"),
        ({"a": object()}, r"\['a'\].*object"),
        (Invoice, "no JSON form"),
        (nested(101), "100"),
        (nested(5000), "100"),
        (circle, "itself"),
        ("x" * 32 * 2**20, "32 MiB"),
        ("é" * 17 * 2**20, "32 MiB"),
    ]:
        with pytest.raises(InvalidValue, match=said):
            await task.set("value", value)
    assert (await task.snapshot()).facts == {}


@pytest.mark.parametrize("length", [16_382, 16_383, 300_000])
async def test_bulky_values_come_back_wherever_they_are_put(memory, length):
    def bulky(mark):
        return (f"{mark}é🙂" * length)[:length]

    steps = [Step("a", bulky("i"), input=bulky("n")), Step("b", after=["a"])]
    task = await memory.create_task(bulky("g"), steps, constraints=[bulky("c")], facts={"given": bulky("f")})
    claim = await claimed(memory)
    assert claim.step == steps[0]
    await claim.set("staged", bulky("s"))
    await claim.append("list", bulky("a"))
    await claim.complete(bulky("r"))
    await task.append("list", bulky("t"))
    assert await (await claimed(memory)).inputs() == {"a": bulky("r")}
    snapshot = await task.snapshot()
    assert (snapshot.goal, snapshot.constraints) == (bulky("g"), {bulky("c"): False})
    assert snapshot.facts == {"given": bulky("f"), "staged": bulky("s"), "list": [bulky("a"), bulky("t")]}


async def test_inputs_too_large_to_come_with_the_claim_are_all_there(memory):
    await memory.create_task("Goal", [Step("a"), Step("b"), Step("c"), Step("end", after=["a", "b", "c"])])
    for _ in range(3):
        claim = await claimed(memory)
        await claim.complete(claim.step.id * 10_000)
    assert await (await claimed(memory)).inputs() == {id: id * 10_000 for id in "abc"}
