"""What every long-term store must find, and in which order."""

import pytest
from long_term_support import START, add, record, values

from workmem_dist.errors import InvalidValue
from workmem_dist.longterm import redis_index
from workmem_dist.longterm.strict import search_strictly

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("REFUND approved", "refund"),
        ("Café Zürich", "zurich"),
        ("Lodz", "ŁÓDŹ"),
        ("Straße", "STRASSE"),
        ("refunded twice", "refunding"),
        ("first\nsecond", "second"),
        ({"carrier_name": ["Acme's"]}, "carriers"),
        (4821, "#4821"),
        ("客户要求在三十天内退款", "如何申请退款"),
        ("我的猫叫咪咪", "猫"),
        ("升级到iPhone手机", "iphone"),
        ("Возврат денег", "ВОЗВРАТ"),
        ("Клиент просил доставку курьером", "доставка курьер"),
        ("Die Rechnungen werden monatlich verschickt", "Rechnung"),
        ("Enviamos las facturaciones por correo", "facturación"),
        ("Les journaux sont dans le bureau", "journal"),
        ("Os pagamentos não foram aprovados", "aprovado"),
        ("Le fatture sono nella cartella", "fattura"),
        ("De boeken zijn niet betaald", "boek"),
        ("Old servers die in the heat", "die"),
        ("locale de", "de"),
        ("Price war", "war"),
        ("Son visits Los Angeles", "son"),
        ("She bought a kiln", "buy"),
        ("call getUserName first", "user"),
        ("call get_user_name first", "userName"),
        ("JavaScript", "javascript"),
    ],
)
async def test_spelling_and_word_form_do_not_matter(store, text, query):
    await add(store, record("note", text), record("other", "The weather is mild. 今天的天气很好"))
    assert await values(store, query) == [text]


async def test_key_and_goal_are_searched(store):
    await add(store, record("refund_window", 30, goal="Settle the dispute " + "filler " * 3000), record("tax", 19))
    assert await values(store, "window") == await values(store, "disputes") == await values(store, "30") == [30]


@pytest.mark.parametrize("query", ["What's the capital of France?", "", " ", "the", "*", "法国的首都是什么", "\ud800"])
async def test_an_unrelated_query_finds_nothing(store, query):
    await add(store, record("policy", "What is the limit of Acme's refund? 客户的退款是什么"), record("the", "of"))
    assert await values(store, query) == []


@pytest.mark.parametrize("query", ['"refund', "NOT refund", "terms:refund*", "NEAR(refund", "-refund\0", "[refund ~"])
async def test_a_query_is_never_syntax(store, query):
    await add(store, record("policy", "refund"), record("other", "refinery"))
    assert await values(store, query) == ["refund"]


async def test_more_rarer_and_denser_matches_come_first(store):
    best_first = ["invoice chargeback", "chargeback", "chargeback filed late last winter", "invoice"]
    await add(store, *(record(f"k{n}", text) for n, text in enumerate(best_first)))
    await add(store, *(record(f"i{n}", f"invoice sent {n}") for n in range(5)))
    await add(store, *(record(f"p{n}", f"parcel sent {n}") for n in range(12)))
    assert await values(store, "invoice chargeback", limit=4) == best_first


async def test_common_terms_still_count_past_the_budget(store, monkeypatch):
    monkeypatch.setattr(redis_index, "POSTINGS_BUDGET", 20)
    await add(store, record("wanted", "invoice chargeback filed late"))
    await add(store, *(record(f"c{n}", "chargeback filed late") for n in range(8)))
    await add(store, *(record(f"i{n}", "invoice" if n < 25 else "parcel sent last winter") for n in range(120)))
    assert await values(store, "invoice chargeback", limit=1) == ["invoice chargeback filed late"]


@pytest.mark.parametrize(
    ("query", "exact", "alike"),
    [
        ("kim.lee@example.org", "kim.lee@example.org wants invoices by post", "lee.kim@example.org wants fax"),
        ("2026-03-04", "Delivery on 2026-03-04 was late by hours", "Delivery on 2026-04-03 fine"),
        ("2026-03-04", "Delivery at 2026-03-04T10:00:00Z was late", "Delivery on 2026-04-03"),
        ("1.2.3", "The crash began with v1.2.3 last week", "Use 3.2.1"),
        ("AB-12-7", "Order AB-12-7 was sent back twice", "Order AB-7-12"),
        ("AB-12-7", "Order AB-12-7 " + "was sent back twice " * 50, "AB-7-12"),
        ("C++", "The engine is written in C++.", "C and C#"),
        ("c#", "The engine is written in C#.", "C and C++"),
        ("user_id", "Every row needs a user_id column", "id of user"),
    ],
)
async def test_an_exact_literal_outranks_its_look_alikes(store, query, exact, alike):
    await add(store, record("first", exact), record("second", alike))
    assert await values(store, query) == [exact, alike]


@pytest.mark.parametrize(
    ("goal", "unrelated"),
    [
        ("Prüfe die Rechnung und sende sie ab", "Der Hund schläft und die Tür bleibt zu"),
        ("Revisa el total de la factura", "El perro de la oficina se llama Sol"),
        ("Vérifie le total de la facture", "Le chien de la voisine dort"),
        ("Verifique o total da fatura", "O gato da vizinha dorme"),
        ("Controlla il totale della fattura", "Il cane della vicina dorme"),
        ("Controleer het totaal van de factuur", "De hond van het kantoor slaapt"),
        ("Проверь счёт и отправь его", "Собака и его кот спят"),
    ],
)
async def test_function_words_of_other_languages_bring_no_record(store, goal, unrelated):
    await add(store, record("pet", unrelated))
    assert await store.search(goal, ["acme"], 5, strict=True) == []


TALK = ["Ann: Where was your holiday?", "Bob: Lisbon, by train.", "Ann: Lovely.", "Bob: It was."]


async def test_a_turn_is_found_by_the_turns_around_it(store):
    for number, text in enumerate(TALK):
        await add(store, record(f"t{number}", text))
        await add(store, *(record(f"o{number}-{n}", "Cy: Porto", scope="other") for n in range(8)))
    await add(store, record("later", "Ann: Good morning.", day=1))
    found = await values(store, "holiday")
    assert found[:2] == TALK[:2]
    assert set(found) <= set(TALK)
    assert (await store.search("Where did Bob spend his holiday?", ["acme"], 5, strict=True))[0].value == TALK[1]
    assert await store.search("Plan the holiday rota of the warehouse", ["acme"], 5, strict=True) == []


@pytest.mark.parametrize(
    ("texts", "days_apart"),
    [
        (TALK, 1),
        ([text.partition(": ")[2] for text in TALK], 0),
        (["Note: holiday in June?", "Note: tax is due", "Note: buy ink"], 0),
        (["Ann: holiday in June", "Bob: likes tea", "Ann: lives in Rome", "Bob: has a dog"], 0),
    ],
    ids=["far apart", "no speakers", "one label", "facts on people"],
)
async def test_records_that_are_no_conversation_lend_no_words(store, texts, days_apart):
    await add(store, *(record(f"k{n}", text, day=n * days_apart) for n, text in enumerate(texts)))
    assert await values(store, "holiday") == texts[:1]


async def test_a_record_of_a_named_date_comes_first(store):
    await add(store, record("a", "hike to the lake"), record("b", "hike", day=60), record("c", "tax"))
    assert await values(store, "hike in March 2026") == ["hike to the lake", "hike"]


async def test_neither_erased_records_nor_other_scopes_change_what_is_rare(store):
    await add(store, record("a", "zebra"), record("b", "invoice"), record("c", "invoice"))
    await add(store, *(record(f"z{n}", "zebra", scope=scope) for n in range(6) for scope in ("acme", "other")))
    for n in range(6):
        await store.forget("acme", f"z{n}")
    assert await values(store, "zebra invoice") == ["zebra", "invoice", "invoice"]


async def test_a_store_of_ones_own_can_borrow_the_strict_rule(store):
    await add(store, record("a", "printer jams"), record("b", "sales team"), record("team", "five"))
    found = await search_strictly(store, "Tell the team why the printer jams", ["acme"], 5)
    assert sorted(one.key for one in found) == ["a", "team"]


async def test_remember_takes_a_date(memory):
    await memory.remember("plan", "gold")
    await memory.remember("plan", "silver", at=START)
    assert [(one.value, one.at == START) for one in await memory.recall("plan")] == [("gold", False), ("silver", True)]
    for bad in (START.replace(tzinfo=None), "2026-03-01"):
        with pytest.raises(InvalidValue, match="time zone"):
            await memory.remember("plan", "bronze", at=bad)
