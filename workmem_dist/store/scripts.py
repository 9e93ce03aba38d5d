"""Loads lua/NAME.lua. A line `--include NAME` stands for lua/lib/NAME.lua, once per script."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from workmem_dist.store.keys import PARTITION_KEYS, TASK_KEYS

_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)


class Script(NamedTuple):
    source: str
    sha: str
    writes: bool


@cache
def load(name: str, *, shebang: bool) -> Script:
    """fakeredis knows no `#!lua` line, so it gets the script without."""
    included: set[str] = set()

    def expand(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(expand, _read(f"lib/{match[1]}"))

    flags, _, body = _read(f"long_term/{name}" if name.startswith("long_term") else name).partition("\n")
    body = _INCLUDE.sub(expand, body)
    body = body.replace("PARTITION_KEYS", _key_table(PARTITION_KEYS, "")).replace(
        "PARTITION_KEY_COUNT", str(len(PARTITION_KEYS))
    )
    body = body.replace("TASK_KEYS", _key_table(TASK_KEYS, "offset + ")).replace("TASK_KEY_COUNT", str(len(TASK_KEYS)))
    source = f"{flags}\n{body}" if shebang else body
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), "no-writes" not in flags)


def _key_table(names: tuple[str, ...], offset: str) -> str:
    return "{" + ", ".join(f"{name} = KEYS[{offset}{place}]" for place, name in enumerate(names, 1)) + "}"


def _read(name: str) -> str:
    return files(__package__).joinpath(f"lua/{name}.lua").read_text(encoding="utf-8")
