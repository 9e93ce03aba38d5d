"""Every script that writes is safe to repeat: at once after a lost reply, and as a late copy after other calls."""

import json
import re

import pytest
import redis
from dropping_proxy import DroppingProxy
from lost_reply_cases import CASES
from support import ROOT

from workmem_dist import connect
from workmem_dist.store import scripts

pytestmark = pytest.mark.anyio

LUA = ROOT / "workmem_dist/store/lua"
# tests/upgrades stops, repeats and races these.
MIGRATING = {"migrate_task", "fence_format_1", "retire_format_1", "set_format", "long_term_set_aside", "long_term_copy"}


def action_of(report):
    spawns = report["kind"] == "wait" and report.get("edit")
    if report.get("pages"):
        return "paged_spawn" if spawns else "paged"
    return "spawn" if spawns else report["kind"]


def actions_in(args):
    if "reports" in args:
        return [*map(action_of, args["reports"])] or ["claim"]
    in_pages = args.get("report", {}).get("pages") or any(name.startswith("page:") for name in args.get("fields", ()))
    return ["paged"] if in_pages else []


def contents(server, namespace):
    """All that the namespace holds, but for signs of life, which a late heartbeat may renew until its lease ends."""
    read = {
        b"hash": lambda key: {f: json.loads(v) if f in (b"row", b"") else v for f, v in server.hgetall(key).items()},
        b"set": server.smembers,
        b"string": server.get,
        b"stream": server.xrange,
        b"list": lambda key: server.lrange(key, 0, -1),
        b"zset": lambda key: server.zrange(key, 0, -1, withscores=True),
    }
    keys = [
        key
        for key in server.keys(f"*{namespace}*")
        if not key.endswith((b"heartbeats", b"roster", b"liveness", b"idle"))
    ]
    assert keys
    return {key: read[server.type(key)](key) for key in keys}


@pytest.mark.parametrize("call", sorted(CASES))
async def test_a_repeat_gives_the_first_outcome_and_a_late_copy_changes_nothing(call, real_url, namespace):
    script, _, action = call.partition(".")
    proxy = DroppingProxy(real_url, script, lambda args: not action or action in actions_in(args))
    async with proxy.serving(), connect(proxy.url, namespace=namespace) as memory:
        await CASES[call](memory)
        assert proxy.dropped, "the scenario never made this call"
        with redis.Redis.from_url(real_url) as server:
            before = contents(server, namespace)
            proxy.deliver_again(server)
            assert contents(server, namespace) == before


def test_every_writing_script_and_action_has_a_case():
    # The script itself turns a `complete` into `give_up`.
    kinds = set(re.findall(r"function FINISH\.(\w+)", (LUA / "lib/commit.lua").read_text("utf-8"))) - {"give_up"}
    writers = {name for name in scripts.catalogue() if scripts.load(name, shebang=True).writes}
    assert {call.partition(".")[0] for call in CASES} == writers - MIGRATING
    assert {f"advance.{kind}" for kind in kinds} <= CASES.keys()
