"""What holds of any context, whatever its layout. One character counts as one token here."""

import pytest
from driving import claimed, whole

from workmem_dist import BudgetTooSmall, InvalidValue, NotFound, Step, connect

pytestmark = pytest.mark.anyio

GOAL, RULE, INSTRUCTION, PINNED = "Reconcile März", "Never pay twice", "Check invoice 7", "five euros at most"


@pytest.fixture
async def claim(url, namespace):
    async with connect(url, namespace=namespace, tokenizer=len) as memory:
        facts = {"tolerance": PINNED} | {f"fact{n}": f"value {n} " * 30 for n in range(10)}
        steps = [Step("fetch"), Step("check", INSTRUCTION, after=["fetch"])]
        await memory.create_task(GOAL, steps, constraints=[RULE], facts=facts)
        await (await claimed(memory)).complete("fetched rows " * 40)
        yield await claimed(memory)


async def test_a_context_fits_its_budget_with_the_protected_parts_or_raises(claim):
    await claim.note("a long thought " * 200)
    await claim.constrain("Staged rule")
    fitted = []
    for budget in [0, 50, *range(100, 1200, 53), 10_000]:
        try:
            context = await claim.context(budget, pin=["tolerance"])
        except BudgetTooSmall:
            assert not fitted, "a smaller budget was enough"
            continue
        fitted.append(budget)
        assert len(context.text) <= context.tokens <= budget
        assert all(part in context.text for part in (GOAL, RULE, "Staged rule", INSTRUCTION, PINNED))
    assert 50 < fitted[0] < 1000


async def test_a_pin_too_large_raises_and_is_never_cut(claim):
    await claim.set("large", "x" * 20_000)
    with pytest.raises(BudgetTooSmall):
        await claim.context(10_000, pin=["large"])
    assert "x" * 20_000 in (await claim.context(21_000, pin=["large"])).text
    with pytest.raises(NotFound, match="'ghost'"):
        await claim.context(10_000, pin=["ghost"])


async def test_what_is_left_out_can_be_read_back(claim):
    note = "a long thought " * 200
    await claim.note(note)
    context = await claim.context(1000)
    texts = [await whole(claim, ref) for ref in context.omitted]
    assert note in texts and note not in context.text


async def test_what_is_excluded_is_not_shown(claim):
    text = (await claim.context(10_000)).text
    assert PINNED in text and "fetched rows" in text
    text = (await claim.context(10_000, exclude=["tolerance", "fetch"])).text
    assert PINNED not in text and "fetched rows" not in text


async def test_a_keyed_note_replaces_the_last_which_can_still_be_read(claim):
    old = await claim.note("three errors", key="compiler")
    await claim.note("no complaints", key="compiler")
    text = (await claim.context(10_000)).text
    assert "no complaints" in text and "three errors" not in text
    assert await whole(claim, old) == "three errors"


@pytest.mark.parametrize(("repeats", "budget"), [(0, 200), (60, 200), (4000, 9000)])
async def test_pages_fit_their_budget_and_join_to_the_original(claim, repeats, budget):
    text = 'é🙂 "x"\r\n\t' * repeats
    ref = await claim.note(text, kind="tool", name="grep", args={"for": "x"})
    assert len((await claim.read(ref, budget=budget)).text) <= budget
    assert await whole(claim, ref, budget) == text


async def test_an_unknown_ref_or_kind_is_refused(claim):
    with pytest.raises(NotFound, match="nonsense"):
        await claim.read("nonsense")
    with pytest.raises(InvalidValue, match="kind"):
        await claim.note("text", kind="memo")


async def test_a_closing_comes_last_word_for_word_within_the_budget(memory):
    task = await memory.create_task("Goal")
    for n in range(30):
        await task.note(f"Passage {n}. " + "It says little. " * 20, kind="tool", name="lookup")
    closing = "Who wrote passage 7?"
    for budget in range(40, 600, 37):
        context = await task.context(budget, closing=closing)
        assert context.tokens <= budget and context.text.endswith(f"\n# Now\n{closing}")
        assert context.messages[-1] == {"role": "user", "content": f"# Now\n{closing}"}
    with pytest.raises(BudgetTooSmall, match="closing"):
        await task.context(100, closing=closing * 50)


async def test_the_note_that_a_query_asks_for_stays_whole_whatever_common_words_others_share(memory):
    task = await memory.create_task("Goal")
    wanted = (
        "The Kraus House is from 1950. " + "It stands in a wooded suburb, and the garden is open. " * 3 + "Missouri."
    )
    await task.note(wanted, kind="tool", name="lookup")
    for n in range(12):
        await task.note(f"What is the state of road A{n}00? Where it is, is km {n}9999.", kind="tool", name="lookup")
    assert wanted in (await task.context(170, query="What is the state where the Kraus House is?")).text
