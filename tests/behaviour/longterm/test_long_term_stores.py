"""What every long-term store must do."""

import anyio
import pytest
from long_term_support import START, add, record, values

from workmem_dist.errors import InvalidValue
from workmem_dist.longterm import open_store
from workmem_dist.longterm.protocol import Origin
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "value",
    [None, "", "a\nb\0", {"z": [], "a": {"n": [1.5, True]}}, [10**5000], "é漢😀 " * 200_000],
    ids=["null", "empty", "controls", "nested", "huge-int", "large"],
)
async def test_a_record_comes_back_equal(store, value):
    stored = record("payload", value, goal="Keep\nit")
    for _ in range(2):
        await store.add({"id": stored})
        await add(store, stored)
    assert await store.search("payload", ["acme"], 5) == [stored]


async def test_an_unchanged_value_adds_no_record_but_a_return_to_it_does(store):
    first, reordered = {"a": 1, "b": 2}, {"b": 2, "a": 1}
    for day, value in [(1, first), (2, reordered), (0, first), (3, "other"), (4, first)]:
        await add(store, record("plan", value, day))
    found = await store.search("plan", ["acme"], 5)
    assert [((one.at - START).days, one.value) for one in found] == [(4, first), (3, "other"), (1, first)]


async def test_an_id_counts_once_even_after_later_records(store):
    history = {"one": record("plan", "gold"), "same": record("plan", "gold"), "two": record("plan", "silver")}
    await store.add(history)
    await store.add({"same": history["same"], "one": record("plan", "bronze", 9)})
    assert await values(store, "plan") == ["silver", "gold"]


async def test_racing_adds_leave_one_record(store):
    async with anyio.create_task_group() as group:
        for n in range(8):
            group.start_soon(store.add, {f"id-{n % 2}": record("plan", "gold")})
    assert await values(store, "plan") == ["gold"]


async def test_the_newest_of_a_key_comes_first_however_many_score_higher(store):
    await add(store, record("price", "raised after a long review", 99))
    await add(store, *(record("price", day, day) for day in range(40)))
    assert await values(store, "price", limit=1) == ["raised after a long review"]
    assert await values(store, "price", limit=3) == ["raised after a long review", 39, 38]


async def test_a_newer_record_does_not_displace_a_more_relevant_one(store):
    await add(store, *(record("resolution", text, day) for day, text in enumerate(["printer jam", "printer", "vpn"])))
    assert await values(store, "printer jam", limit=1) == ["printer jam"]
    assert await values(store, "printer jam") == ["printer", "printer jam"]


async def test_scopes_and_namespaces_are_apart(store_of, namespace):
    store, neighbour = store_of(namespace), store_of(f"{namespace}-corp")
    scopes = ["acme", "Acme", "acme:x", "acme*", "{acme}"]
    await store.add({scope: record("owner", scope, scope=scope) for scope in scopes})
    await neighbour.add({"acme": record("owner", "neighbour")})
    for scope in scopes:
        assert await values(store, "owner", [scope]) == [scope]
    assert sorted(await values(store, "owner", ["acme", "acme*", "acme", "unused"])) == ["acme", "acme*"]
    assert await values(store, "owner", []) == []
    assert await values(neighbour, "owner", scopes) == ["neighbour"]


FIRST, SECOND, THIRD = (Origin("task:a", epoch) for epoch in (0, 9, 10))


async def test_superseding_brings_back_the_older_value(store):
    await add(store, record("plan", "gold"))
    await store.add({"plan": record("plan", "silver " * 80_000, 1), "the": record("the", "", 1)}, FIRST)
    await store.add({"plan": record("plan", "elsewhere", scope="other")}, FIRST)
    for _ in range(2):
        await store.supersede("acme", SECOND)
        assert await values(store, "plan silver") == ["gold"]
    assert await values(store, "plan", ["other"]) == ["elsewhere"]


async def test_a_late_add_of_a_superseded_epoch_lands_nothing(store):
    await store.supersede("acme", THIRD)
    await store.supersede("acme", SECOND)
    for day, origin in enumerate([FIRST, SECOND, THIRD, Origin("task:b", 0)]):
        await store.add({"id": record("plan", day, day)}, origin)
    await store.supersede("acme", THIRD)
    assert await values(store, "plan") == [3, 2]


@pytest.mark.parametrize("other", [None, Origin("task:b", 0)], ids=["standing", "task"])
@pytest.mark.parametrize("order", [1, -1])
async def test_a_record_stays_while_anyone_else_vouches_for_it(store, other, order):
    for day, origin in enumerate([FIRST, other][::order]):
        await store.add({"id": record("plan", "gold", day)}, origin)
    await store.supersede("acme", SECOND)
    assert await values(store, "plan") == ["gold"]
    await store.supersede("acme", Origin("task:b", 1))
    assert await values(store, "plan") == ([] if other else ["gold"])


@pytest.mark.parametrize("superseded_first", [True, False])
async def test_the_same_value_in_a_new_epoch_is_recalled_once(store, superseded_first):
    await store.add({"id": record("plan", "gold")}, FIRST)
    if superseded_first:
        await store.supersede("acme", SECOND)
    for _ in range(2):
        await store.add({"id": record("plan", "gold", 1)}, SECOND)
        await store.supersede("acme", SECOND)
        assert await values(store, "plan") == ["gold"]
    await store.supersede("acme", THIRD)
    assert await values(store, "plan") == []


async def test_more_records_than_one_call_withdraws_are_all_superseded(store):
    await store.add({str(n): record(f"price {n}", n) for n in range(70)}, FIRST)
    assert len(await values(store, "price", limit=100)) == 70
    await store.supersede("acme", SECOND)
    assert await values(store, "price") == []


async def exported(store, scope=None):
    return [one async for one in store.export(scope)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Write the quarterly report for the sales team", []),
        ("Acme wants a refund of last month's invoice", ["Ask the billing team"]),
        ("Find out why the printer jams so often today", ["The printer jams when it is cold"]),
        ("billing", ["Ask the billing team"]),
        ("the", []),
    ],
)
async def test_a_strict_search_drops_incidental_matches(store, query, expected):
    await add(store, record("refund_steps", "Ask the billing team"), record("note", "The printer jams when it is cold"))
    assert [one.value for one in await store.search(query, ["acme"], 5, strict=True)] == expected


async def test_weak_matches_do_not_use_up_a_strict_limit(store):
    await add(store, record("weak", "zebra"), *(record(f"k{n}", f"invoice sent {n}") for n in range(9)))
    assert await values(store, "zebra invoice sent late", limit=1) == ["zebra"]
    assert [one.key[0] for one in await store.search("zebra invoice sent late", ["acme"], 2, strict=True)] == ["k", "k"]


async def test_forgetting_reaches_one_key_or_scope_of_one_namespace(store_of, namespace):
    store, neighbour = store_of(namespace), store_of(f"{namespace}-corp")
    assert await store.forget("acme") == 0
    await add(neighbour, record("plan", "neighbour"))
    await add(store, *(record("plan", day // 2, day) for day in range(140)))
    await add(store, record("plan b", "kept"), record("plan", "elsewhere", scope="other"))
    assert [await store.forget("acme", key) for key in ("", "plan", "plan")] == [0, 70, 0]
    assert await values(store, "plan") == ["kept"]
    assert [await store.forget("acme") for _ in range(2)] == [1, 0]
    assert await values(store, "plan") == []
    assert [one.value for one in await exported(store)] == ["elsewhere"]
    assert await values(neighbour, "plan") == ["neighbour"]


@pytest.mark.parametrize("key", [None, "plan"])
async def test_a_repeated_promotion_does_not_bring_back_the_forgotten(store, key):
    promoted = {"id": record("plan", "gold"), "same": record("plan", "gold", 1)}
    await store.add(promoted, FIRST)
    assert await store.forget("acme", key) == 1
    await store.add(promoted, FIRST)
    assert await exported(store) == []
    await store.add(promoted, Origin("task:b", 0))
    await store.supersede("acme", SECOND)
    assert await values(store, "plan") == ["gold"]


@pytest.mark.parametrize("key", [None, "plan"])
async def test_a_backup_can_be_imported_after_forgetting(store, key):
    await add(store, record("other", 1))
    for _ in range(2):
        await store.add({"id": record("plan", "gold")})
        assert await values(store, "plan") == ["gold"]
        await store.forget("acme", key)


async def test_an_export_is_whole_and_oldest_first_and_imports_equal(store_of, namespace):
    store, copy = store_of(namespace), store_of(f"{namespace}-copy")
    assert await exported(store) == []
    history = [record("plan", f"{day % 3}" + "-" * 5000, day // 2) for day in range(70)]
    others = [record("the", "", scope="é {x}"), record("large", "-" * 600_000, scope="é {x}")]
    await add(store, *history[2:], *others)
    await add(store, *history[:2])
    await store.add({"id": record("withdrawn", 1)}, FIRST)
    await store.supersede("acme", SECOND)
    assert await exported(store, "acme") == history
    await copy.add({str(n): one for n, one in enumerate(await exported(store))})
    assert await exported(copy, "acme") == history
    assert sorted((one for one in await exported(copy) if one.scope != "acme"), key=lambda one: one.key) == others[::-1]


@pytest.mark.parametrize("keys", [[None], ["plan", "large"]])
async def test_forgetting_leaves_only_digests_in_redis(url, namespace, keys):
    server = Server(parse_address(url))
    await server.open()
    store = open_store("redis", server, Keys(namespace, 1), namespace)
    promoted = {"id": record("large", "-" * 600_000)}
    await add(store, record("plan", "gold"), record("plan", "gold", 1))
    await store.add(promoted, FIRST)
    for key in keys:
        await store.forget("acme", key)
    await store.add(promoted, FIRST)
    left = await server.call("", "KEYS", f"workmem:{namespace}:*")
    lasting = [key for key in left if await server.call("", "TTL", key) < 0]
    assert sorted(key.rpartition(":")[2] for key in lasting) == ["forgettings", "ids", "promotions"]
    assert all(key.endswith(":receipts") for key in set(left) - set(lasting))
    await server.close()


async def test_a_bad_value_stores_nothing(store):
    with pytest.raises(InvalidValue, match="nan"):
        await add(store, record("price", 1), record("price", float("nan"), 1))
    assert await values(store, "price") == []
