"""What is stored is declared once, only store/ knows it, and no modules import each other."""

import ast
import json
import re
from graphlib import CycleError, TopologicalSorter

import pytest
from stored import Stored
from support import ROOT

from workmem_dist import LeaseLost, Retry, Step, connect
from workmem_dist.store import scripts
from workmem_dist.store.schema.keys import Field, Key
from workmem_dist.store.schema.rows import FactRow, StepRow, TaskRow

PACKAGE = ROOT / "workmem_dist"
LUA = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.lua")}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}
COMMANDS = {name for source in LUA.values() for name in re.findall(r"call\('([A-Z]+)'", source)}
COMMANDS |= {"EVAL", "EVALSHA", "HSCAN", "ZSCAN", "XREAD", "XRANGE", "CONFIG", "INFO", "SUBSCRIBE", "SSUBSCRIBE"}
ROWS = {"step": StepRow, "state": TaskRow, "fact": FactRow}
LOOK_ALIKES = {
    "workmem_dist.longterm.importing": ["\t"] * 3,  # in the input of a hash
    "workmem_dist.monitor.guard": ["GET"],  # HTTP's
    "workmem_dist.plans.text": ["\t"],  # in a user's YAML
}


def store_knowledge_in(source):
    """A script's name is often a plain word, so it counts only where it is handed to something that runs scripts."""
    found = []
    for node in ast.walk(ast.parse(source)):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and (text in COMMANDS or "\t" in text or text.endswith(".lua")):
            found.append(text)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("run", "run_once", "write", "query"):
            found += [a.value for a in node.args[:1] if isinstance(a, ast.Constant) and a.value in scripts.catalogue()]
    return found


def undeclared_in(lua):
    used = re.findall(r"(?<![\w$])(step|state|fact)\.(\w+)", re.sub(r"--.*|'[^'\n]*'", "", lua))
    return {f"{row}.{field}" for row, field in used if field not in ROWS[row].__struct_fields__}


def import_order(modules):
    graph = {name: set() for name in modules}
    for name, source in modules.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & modules.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {full if full in modules else node.module for full in named} & modules.keys()
    return list(TopologicalSorter(graph).static_order())


def test_only_the_store_names_commands_scripts_and_packed_fields():
    outside = {name: source for name, source in MODULES.items() if not name.startswith("workmem_dist.store")}
    assert {name: found for name, source in outside.items() if (found := store_knowledge_in(source))} == LOOK_ALIKES


@pytest.mark.parametrize("source", ['call("HGET", key)', 'io.write("add_note")', r'f"{a}\t{b}"', r'x.split("\t")'])
def test_the_check_finds_each_kind(source):
    assert store_knowledge_in(source)


def test_every_field_that_the_scripts_use_is_declared():
    assert undeclared_in("step.status, task.state.novel = 'step.ready', 1") == {"state.novel"}
    today = {path.name: lua for path, lua in LUA.items() if path.name != "format_one.lua"}  # It reads the old fields.
    assert {name: found for name, lua in today.items() if (found := undeclared_in(lua))} == {}


@pytest.mark.anyio
async def test_stored_rows_hold_only_declared_fields(url, namespace):
    async def check():
        rows = [(TaskRow, await stored.call("HGET", Key.task, Field.state))]
        rows += [(StepRow, row) for row in await stored.call("HVALS", Key.steps)]
        rows += [(FactRow, row.partition("\n")[0]) for row in await stored.call("HVALS", Key.facts)]
        assert {kind for kind, _ in rows} == set(ROWS.values())
        for kind, row in rows:
            assert json.loads(row).keys() <= set(kind.__struct_fields__)

    async with connect(url, namespace=namespace) as memory:
        task = await memory.create_task("Goal", [Step("a"), Step("b", after=["a"])], facts={"n": 1}, spend_limit=9)
        stored = await Stored.of(memory, task)
        await (await memory.claim("default")).fail(Retry(after=0))
        claim = await memory.claim("default", wait=20)
        await claim.set("m", await claim.get("n"), promote=True)
        await claim.append("list", 1)
        await claim.once("pay", str)
        await claim.add_steps([Step("added", role="absent")])
        await check()
        await claim.complete()
        with pytest.raises(LeaseLost):
            await (await memory.claim("default")).ask("Well?")
        for change in (task.pause, lambda: task.correct("n", 2), task.cancel):
            await change()
            await check()


def test_no_modules_import_each_other():
    with pytest.raises(CycleError):
        import_order({"p.a": "from p import b", "p.b": "def f():\n from p.a import name"})
    assert len(import_order(MODULES)) == len(MODULES)
