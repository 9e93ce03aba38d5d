"""Switches one safeguard off in a scratch copy of the package, to show that the checker notices."""

import shutil
from pathlib import Path

import rig
import workmem_dist

# The file under store/lua/lib, the text to replace, and its replacement.
PATCHES = {
    "tokens": ("steps.lua", "step.status == 'running' and step.token == token", "step.status == 'running'"),
    "receipts": ("calls.lua", "if tonumber(sequence) >= args.sequence then return reply end", ""),
    "versions": ("facts.lua", "write.expect and write.expect ~= fact.version", "false"),
    "slots": ("limits.lua", "ticket.slots and totals.busy >= ticket.slots", "false"),
    "rate": ("limits.lua", "totals.charged + ticket.cost <= ticket.per_minute", "true"),
}


def copy_without(safeguard: str, folder: Path) -> None:
    """After this, `python -m chaos` in `folder` runs the broken copy."""
    for package in (Path(workmem_dist.__file__).parent, Path(rig.__file__).parent, Path(__file__).parent):
        shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    name, old, new = PATCHES[safeguard]
    script = folder / "workmem_dist/store/lua/lib" / name
    source = script.read_text(encoding="utf-8")
    if source.count(old) != 1:
        raise LookupError(f"{name} no longer holds {old!r} exactly once: update chaos/sabotage.py")
    script.write_text(source.replace(old, new), encoding="utf-8")
