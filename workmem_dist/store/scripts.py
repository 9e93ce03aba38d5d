"""Builds a script from its file, its folder's prelude, the modules that it names and the schema's constants.

lua/lib/paged_commit.lua is the module `PagedCommit`. Redis runs a whole script on every call, so the table
`modules` makes each on its first use, and the rare paths cost the hot one nothing.
"""

import hashlib
import re
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from workmem_dist.store.schema.constants import for_lua

_LUA = files(__package__).joinpath("lua")
_PRELUDES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("transitions", "partition", "limits", "migrations"), ("prelude.lua", "partition/prelude.lua")),
    "queries": ("prelude.lua", "queries/prelude.lua"),
    "long_term": ("long_term/prelude.lua",),
    "monitor": ("monitor/prelude.lua",),
    "sessions": (),
    "namespace": (),
}
_COMMENT_OR_INDENT = re.compile(r"^ *(?:--.*)?|  -- .*", re.MULTILINE)
_CAPITALISED, _INDEXED = re.compile(r"[A-Z](?<!\w.)\w+"), re.compile(r"[A-Z](?<!\w.)\w+(?=[.\[])")


class Script(NamedTuple):
    source: str
    sha: str
    writes: bool


@cache
def catalogue() -> dict[str, str]:
    """Each script's folder, by its name."""
    return {
        file.name.removesuffix(".lua"): folder
        for folder in _PRELUDES
        for file in _LUA.joinpath(folder).iterdir()
        if file.name != "prelude.lua"
    }


@cache
def load(name: str, *, shebang: bool) -> Script:
    """fakeredis knows no `#!lua` line, so it gets the script without."""
    folder = catalogue()[name]
    flags, _, body = _code(_LUA.joinpath(folder, f"{name}.lua")).partition("\n")
    parts = [flags] if shebang else []
    parts += (_code(_LUA.joinpath(prelude)) for prelude in _PRELUDES[folder])
    if modules := _modules_behind(body):
        parts += ["local modules = {}", "setmetatable(modules, {__index = function(_, wanted)"]
        parts += [*map(_definition, modules), "end})"]
    source = "\n".join([*parts, _through_modules(body)])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), "no-writes" not in flags)


def _modules_behind(body: str) -> list[str]:
    found, unread = list[str](), [body]
    while unread:
        named = sorted(_modules_named_in(unread.pop()).difference(found))
        found += named
        unread += (_modules()[name] for name in named)
    return found


@cache
def _modules_named_in(code: str) -> set[str]:
    return set(_CAPITALISED.findall(code)) & _modules().keys()


@cache
def _definition(module: str) -> str:
    """Its table is made with room for all its functions, which saves growing it."""
    code = _modules()[module]
    functions = re.findall(r"\nfunction (\w+)\.(\w+)", f"\n{code}")
    room = ", ".join(f"{name} = nil" for table, name in functions if table == module)
    head = f"if wanted == '{module}' then local {module} = {{{room}}} modules.{module} = {module}"
    return f"{head}\n{_through_modules(code, module)}return {module} end"


def _through_modules(code: str, but: str = "") -> str:
    others = _modules().keys() - {but}
    return _INDEXED.sub(lambda name: f"modules.{name[0]}" if name[0] in others else name[0], code)


@cache
def _modules() -> dict[str, str]:
    return {
        file.name.removesuffix(".lua").title().replace("_", ""): _code(file) for file in _LUA.joinpath("lib").iterdir()
    }


def _code(file: Traversable) -> str:
    constants = _constants()
    text = _COMMENT_OR_INDENT.sub("", file.read_text(encoding="utf-8"))
    return re.sub(r"\$([A-Z]\w+(?:\.\w+)?)", lambda match: constants[match[1]], text)


_constants = cache(for_lua)
