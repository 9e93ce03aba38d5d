"""A step starts children, waits for them without a worker, and goes on with their results."""

import asyncio
from collections import Counter

import pytest
from driving import claimed, crew_of, run, statuses
from support import running

from workmem_dist import Conflict, InvalidPlan, LeaseLost, PermanentError, Step

pytestmark = pytest.mark.anyio


async def spawned(claim, steps, **options):
    with pytest.raises(LeaseLost, match="waits for its children"):
        await claim.spawn(steps, **options)


def tree(runs):
    """Sums the fact `unit` over the leaves."""

    async def agent(claim):
        if not claim.step.input:
            runs[claim.step.id] += 1
            await claim.increment("leaves")
            return await claim.get("unit")
        outcome = await claim.spawn(Step(f"c{n}", input=claim.step.input - 1) for n in range(3))
        await claim.increment("parents")
        return sum(outcome.results.values())

    return agent


async def test_a_tree_finishes_on_one_slot_and_corrections_and_redos_reach_through_it(memory):
    runs, steps = Counter(), [Step("root", input=2), Step("after", after="root")]
    task = await memory.create_task("Goal", steps, facts={"unit": 1})
    async with running(crew_of(tree(runs)).work(memory, concurrency=1)):
        assert (await task.wait(60)).results["root"] == 9
        await task.correct("unit", 2)
        assert (await task.wait(60)).results["root"] == 18 and runs["root/c1/c2"] == 2
        await task.redo("root/c1")
        outcome = await task.wait(60)
    assert (outcome.results["root"], outcome.facts) == (18, {"unit": 2, "leaves": 10, "parents": 4})
    assert (runs["root/c1/c2"], runs["root/c0/c2"], len(outcome.results)) == (3, 2, 14)


async def test_a_childs_failure_is_its_parents_to_handle(memory):
    def agent(claim):
        if claim.step.id == "lead":
            steps = [Step("bad", input="fail"), Step("a"), Step("b", after="a"), Step("c", after="bad")]
            outcome = claim.spawn(steps)
            return [outcome.status, outcome.results, sorted(outcome.errors)]
        if claim.step.input:
            raise PermanentError("it broke")
        return claim.inputs()

    _, outcome = await run(memory, agent, [Step("lead")])
    assert (outcome.status, outcome.results["lead"]) == (
        "succeeded",
        ["failed", {"a": {}, "b": {"a": {}}}, ["bad", "c"]],
    )


async def test_ids_never_collide(memory):
    async def agent(claim):
        if claim.step.input:
            return claim.step.input
        batches = [
            [Step(name, input=f"{claim.step.id} {n}") for name in ("b", "b/c", "c", "x" * 256)] for n in range(3)
        ]
        outcomes = [*await asyncio.gather(*map(claim.spawn, batches[:2])), await claim.spawn(batches[2])]
        return [sorted(set(outcome.results.values())) for outcome in outcomes]

    _, outcome = await run(memory, agent, [Step("a"), Step("a/b")])
    assert len(outcome.results) == 26
    assert all(outcome.results[id] == [[f"{id} {n}"] for n in range(3)] for id in ("a", "a/b"))


async def test_exactly_one_wins_a_race_and_the_rest_are_cancelled_with_their_children(memory):
    task = await memory.create_task("Goal", [Step("lead")])
    steps = [Step(name, retries=0) for name in "abcde"]
    await spawned(await claimed(memory), steps, until="first")
    a, b, c, d = [await claimed(memory) for _ in range(4)]
    await a.fail("it broke")
    await spawned(b, [Step("below", role="absent")])
    for claim in c, d:
        await claim.increment("wins")
    ends = await asyncio.gather(c.complete("c"), d.complete("d"), return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["LeaseLost", "NoneType"]
    lead = await claimed(memory)
    outcome = await lead.spawn(steps, until="first")
    await lead.complete()
    assert (outcome.status, len(outcome.results), len(outcome.errors)) == ("succeeded", 1, 4)
    assert Counter((await statuses(task)).values()) == {"succeeded": 2, "failed": 1, "cancelled": 4}
    assert (await task.wait(30)).facts == {"wins": 1}
    with pytest.raises(Conflict, match="was first"):
        await task.redo("lead/e")


async def test_a_race_is_run_again_if_its_winner_turns_out_wrong(memory):
    async def agent(claim):
        if claim.step.id == "lead":
            return (await claim.spawn([Step("a", input="a"), Step("b", input="b")], until="first")).results
        if await claim.get("works") != claim.step.input:
            raise PermanentError("it broke")
        await claim.append("winners", claim.step.input)

    task = await memory.create_task("Goal", [Step("lead")], facts={"works": "a"})
    async with running(crew_of(agent).work(memory, concurrency=1)):
        for name in "aba":
            await task.correct("works", name)
            outcome = await task.wait(30)
            assert (outcome.results["lead"], outcome.facts["winners"]) == ({name: None}, [name])


async def test_a_corrected_parent_keeps_changes_and_withdraws_children(memory):
    runs = Counter()

    async def agent(claim):
        if claim.step.id == "lead":
            return (await claim.spawn(Step(id, input=n) for id, n in (await claim.get("plan")).items())).results
        runs[claim.step.id] += 1
        await claim.increment("sum", claim.step.input)
        return claim.step.input

    task = await memory.create_task("Goal", [Step("lead")], facts={"plan": {"kept": 1, "changed": 10, "gone": 100}})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        for plan in {"kept": 1, "changed": 20, "new": 1000}, {"gone": 100}, {}:
            await task.correct("plan", plan)
            outcome = await task.wait(30)
            assert (outcome.results["lead"], outcome.facts.get("sum", 0)) == (plan, sum(plan.values()))
    assert runs == {"lead/kept": 1, "lead/changed": 2, "lead/gone": 2, "lead/new": 1}


@pytest.mark.parametrize("how", ["cancel", "skip"])
async def test_ending_a_waiting_parent_ends_the_tree(memory, how):
    task = await memory.create_task("Goal", [Step("lead")])
    await spawned(await claimed(memory), [Step("a")])
    await spawned(await claimed(memory), [Step("b")])
    assert (await task.snapshot()).steps["lead"].reason == "waits for 1 child: 'lead/a' (waiting)"
    leaf = await claimed(memory)
    await (task.cancel() if how == "cancel" else task.skip("lead"))
    assert set((await statuses(task)).values()) == {"cancelled" if how == "cancel" else "skipped"}
    with pytest.raises(LeaseLost):
        await leaf.complete()


async def test_limits_and_unsteady_plans_are_refused_by_name(memory):
    async def agent(claim):
        if claim.step.id.startswith("deep"):
            return (await claim.spawn([Step("d", retries=0)])).errors
        if claim.step.id == "unsteady":
            await claim.spawn([Step("u", input=claim.attempt)])
        with pytest.raises(InvalidPlan, match="limit of 10,000 children"):
            await claim.spawn(Step(str(n)) for n in range(10**9))

    _, outcome = await run(memory, agent, [Step("deep"), Step("unsteady")])
    assert "take them from a memo" in outcome.errors["unsteady"]
    assert "limit of 16 levels" in outcome.errors["deep" + "/d" * 16]


async def test_a_child_sees_what_its_ancestors_shared_in_every_run_and_follows_a_change(memory):
    runs = Counter()

    async def agent(claim):
        if claim.step.id == "lead":
            await claim.note(f"Look for {await claim.get('topic')}", shared=True)
        if claim.step.id != "lead/a/a":
            outcome = await claim.spawn([Step("a")])
            await claim.note("The search is over", shared=True)
            return outcome.results["a"]
        runs["leaf"] += 1
        text = (await claim.context(2000, exclude=["topic"])).text
        return [word for word in ("owls", "bats", "is over") if word in text] + [await claim.get("depth")]

    task = await memory.create_task("Goal", [Step("lead")], facts={"topic": "owls", "depth": 1})
    async with running(crew_of(agent).work(memory)):
        for key, value, found in ("depth", 1, ["owls", 1]), ("depth", 2, ["owls", 2]), ("topic", "bats", ["bats", 2]):
            await task.correct(key, value)
            assert (await task.wait(30)).results["lead"] == found
    assert runs == {"leaf": 3}


async def test_spawns_that_come_in_another_order_keep_their_children(memory):
    runs = Counter()

    async def agent(claim):
        if claim.step.input:
            runs[claim.step.input] += 1
            return claim.step.input
        names = ["p", "q"] if claim.attempt == 1 else ["q", "p"]
        outcomes = await asyncio.gather(*(claim.spawn([Step("child", input=name)]) for name in names))
        return {name: outcome.results["child"] for name, outcome in zip(names, outcomes, strict=True)}

    _, outcome = await run(memory, agent, [Step("lead")])
    assert (outcome.results["lead"], runs) == ({"p": "p", "q": "q"}, {"p": 1, "q": 1})


async def test_steps_made_from_what_the_children_write_fail_by_name_unless_it_is_read_in_a_memo(memory):
    async def agent(claim):
        if "/" in claim.step.id:
            return await claim.set("n", claim.step.input + 1)
        n = await (claim.memo("n", lambda: claim.get("n")) if claim.step.input else claim.get("n"))
        await claim.spawn([Step("child", input=n)])
        return [n, await claim.get("n")]

    _, outcome = await run(memory, agent, [Step("lead")], facts={"n": 0})
    assert "read that inside a memo" in outcome.errors["lead"]
    _, outcome = await run(memory, agent, [Step("lead", input=True)], facts={"n": 0})
    assert outcome.results["lead"] == [0, 1]


async def test_a_context_after_a_spawn_shows_how_the_children_ended(memory):
    async def agent(claim):
        if claim.step.input == "fail":
            raise PermanentError("no dragons")
        if claim.step.input:
            return f"{await claim.get('count')} owls"
        await claim.spawn([Step("good", input="look"), Step("bad", input="fail")])
        return (await claim.context(1000)).text

    task = await memory.create_task("Goal", [Step("lead")], facts={"count": 3})
    async with running(crew_of(agent).work(memory)):
        text = (await task.wait(30)).results["lead"]
        assert "lead/good: 3 owls" in text and "no dragons" in text
        await task.correct("count", 4)
        assert "lead/good: 4 owls" in (await task.wait(30)).results["lead"]


async def test_a_correction_does_not_list_a_withdrawn_child(memory):
    async def agent(claim):
        if claim.step.id != "lead":
            return await claim.get("unit")
        return (await claim.spawn(Step(name) for name in await claim.get("names"))).results

    task = await memory.create_task("Goal", [Step("lead")], facts={"names": ["p", "q"], "unit": 1})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("names", ["q"])
        await task.wait(30)
    assert (await task.correct("unit", 2, dry_run=True)).relied == ["lead/q"]


async def test_a_note_in_other_words_replaces_only_the_children_that_come_after_the_change(memory):
    runs = Counter()

    async def agent(claim):
        if claim.step.id != "lead":
            runs[claim.step.id] += 1
            return claim.step.input and await claim.get(claim.step.input)
        await claim.note(f"Worded anew in run {claim.attempt}", shared=True)
        found = await claim.spawn([Step("steady"), Step("reads", input="size")])
        await claim.note(f"The size is {found.results['reads']}", shared=True)
        await claim.spawn([Step("writes")])

    task = await memory.create_task("Goal", [Step("lead")], facts={"size": 1})
    async with running(crew_of(agent).work(memory)):
        await task.wait(30)
        await task.correct("size", 2)
        await task.wait(30)
    assert runs == {"lead/steady": 1, "lead/reads": 2, "lead/writes": 2}
