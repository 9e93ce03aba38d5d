"""Sessions, and what contexts draw from a session and from long-term memory."""

import asyncio
from datetime import UTC, datetime

import pytest
from driving import echo, run, whole

from workmem_dist import InvalidValue, Step

pytestmark = pytest.mark.anyio


async def said(session):
    return [(turn.role, turn.text) for turn in await session.history()]


async def test_a_session_keeps_its_last_turns_apart_from_others(memory):
    chat = memory.session("a{b}:c", turns=3)
    for number in range(5):
        await chat.add("user", f"turn {number}")
    await memory.session("a{b}:c").add("assistant", "same limit")
    assert await said(chat) == [("user", "turn 3"), ("user", "turn 4"), ("assistant", "same limit")]
    assert await said(memory.session("a{b}")) == []
    for role, text in ("boss", "hi"), ("user", "x" * 100_001), ("user", 5):
        with pytest.raises(InvalidValue):
            await chat.add(role, text)


async def test_a_session_expires_when_idle(memory):
    chat = memory.session("brief", idle=0.5)
    await chat.add("user", "hello")
    async with asyncio.timeout(30):
        while await chat.history():
            await asyncio.sleep(0.05)


async def test_a_task_sees_its_session_and_adds_its_conclusions_once(memory):
    chat = memory.session("chat")
    await chat.add("user", "My order is ZX-1234")

    async def agent(claim):
        await claim.set("scratch", "not marked")
        return "ZX-1234" in (await claim.context(500)).text

    task, _ = await run(memory, agent, [Step("found", promote=True)], session="chat")
    await run(memory, echo, [Step("a", promote=True), Step("b", input="fail")], session="chat")
    assert await said(chat) == [("user", "My order is ZX-1234"), ("assistant", "found: true")]
    assert await whole(task, "turn:1") == "My order is ZX-1234"


async def test_contexts_hold_dated_records_of_their_scopes_that_bear_on_the_goal(memory):
    await memory.remember("refund procedure", "Refund to the original card within 14 days", scope="company")
    await memory.remember("parking", "Visitors park behind the mill", scope="company")
    await memory.remember("refund history", "Globex got a refund in May", scope="globex")
    task = await memory.create_task("Handle a refund request", scope=["acme", "company"])

    text = (await task.context(500)).text
    assert f"refund procedure ({datetime.now(UTC):%Y-%m-%d})" in text
    assert "mill" not in text
    assert "Globex" not in text
    assert await whole(task, "recalled:refund procedure") == "Refund to the original card within 14 days"
    with pytest.raises(InvalidValue, match="globex"):
        await task.recall("refund", scope="globex")

    assert await memory.forget(scope="company", key="refund procedure") == 1
    assert "card" not in (await task.context(500)).text


async def test_a_backup_restores_what_was_forgotten_and_imports_once(memory):
    for tier in "gold", "silver", "gold":
        await memory.remember("tier", tier, scope="acme")
    backup = [record async for record in memory.export_records()]
    await memory.forget(scope="acme")
    assert await memory.recall("tier", scope="acme") == []
    for _ in range(2):
        await memory.import_records(backup)
        assert [record async for record in memory.export_records("acme")] == backup
    assert [record.value for record in backup] == ["gold", "silver", "gold"]


async def test_a_shared_session_carries_no_conclusion_into_another_scope(memory):
    await run(memory, echo, [Step("secret-plan", promote=True)], session="shared", scope="acme")
    for scope, sees in ("globex", False), ("acme", True):
        task = await memory.create_task("Chat", session="shared", scope=scope)
        assert ("secret-plan" in (await task.context(500)).text) == sees


async def test_one_incidental_word_brings_no_record_into_a_context(memory):
    await memory.remember("refund procedure", "Refund to the original card")
    assert "Refund" not in (await (await memory.create_task("Plan birthday card")).context(500)).text
