"""Builds a script from its file, its folder's prelude, the modules that it names and the schema's constants.

lua/lib/paged_commit.lua is the module `PagedCommit`. Redis runs a whole script on every call, so a module's body
is put off until its first use, and the rare paths cost the hot one next to nothing.
"""

import hashlib
import re
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from workmem_dist.store.schema.constants import for_lua

_LUA = files(__package__).joinpath("lua")
_PRELUDES = {
    "transitions": "prelude.lua",
    "queries": "prelude.lua",
    "migrations": "prelude.lua",
    "long_term": "long_term/prelude.lua",
    "sessions": None,
    "namespace": None,
}
_LAZY = (
    "local LAZY = {__index = function(module, name)"
    " setmetatable(module, nil) rawget(module, 1)() return module[name] end}"
)
_COMMENT_OR_INDENT = re.compile(r"^ *(?:--.*)?|  -- .*", re.MULTILINE)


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
    if prelude := _PRELUDES[folder]:
        parts.append(_code(_LUA.joinpath(prelude)))
    if modules := _modules_behind(body):
        parts += [_LAZY, f"local {', '.join(modules)}"]
        parts += (f"{module} = setmetatable({{function()\n{code}end}}, LAZY)" for module, code in modules.items())
    source = "\n".join([*parts, body])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), "no-writes" not in flags)


def _modules_behind(body: str) -> dict[str, str]:
    known, found, unread = _modules(), dict[str, str](), [body]
    while unread:
        for name in sorted(set(re.findall(r"\b[A-Z]\w+", unread.pop())) & known.keys() - found.keys()):
            found[name] = known[name]
            unread.append(known[name])
    return found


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
