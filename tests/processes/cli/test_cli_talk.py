"""Messages, results and live output, and what the commands say of waits."""

import json

import pytest
from test_cli import HOSTILE, assert_inert, started, workmem

from workmem_dist import LeaseLost, Step


def test_a_message_goes_in_and_the_output_and_result_come_out(memory):
    task = memory.create_task("Goal", [Step("a")], id="t")
    workmem("send", "t", "paid", '{"euros": 120}', "--step", "a")
    workmem("send", "t", "paid", "1.10", "--text")
    task.send("paid", "for another", step="b")
    workmem("send", "t", "paid")
    claim = memory.claim("default")
    with started("output", "t") as output, started("result", "t", "a", "--wait", "60") as result:
        claim.emit("Thanks")
        assert output.stdout.readline() == 'a  1  "Thanks"\n'
        claim.emit(HOSTILE)
        claim.complete([claim.receive("paid", timeout=0, default="missing") for _ in range(3)])
        assert json.loads(result.stdout.read()) == [{"euros": 120}, "1.10", None]
        assert_inert(output.stdout.read())
        assert (output.wait(), result.wait()) == (0, 0)
    rest = workmem("output", "t", "--json", "--after", next(task.output()).id).stdout
    assert json.loads(rest)["data"] == HOSTILE
    assert "error: " in workmem("send", "t", "late", code=1).stderr


def test_each_wait_has_its_reason_and_none_is_called_a_question(memory):
    memory.create_task("Goal", [Step("nap", role="nap"), Step("mail", role="mail")], id="t")
    with pytest.raises(LeaseLost):
        memory.claim("nap").sleep(3600)
    with pytest.raises(LeaseLost):
        memory.claim("mail").receive("paid")
    status, frame = workmem("status", "t").stdout, workmem("watch", "--once").stdout
    assert "sleeps until" in status and "waits for the message 'paid'" in status
    assert "timer" in frame and "message" in frame and "null" not in frame
    assert "question" not in status + frame and "answer" not in status + frame
    assert "after 0 s: sleeps until" in workmem("result", "t", "nap", "--wait", "0", code=1).stderr
