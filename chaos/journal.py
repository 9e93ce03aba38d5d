"""The handlers' own log: a file for each task, outside Redis, that survives the kill of its writer."""

from pathlib import Path
from typing import Any

import msgspec

LIMITS = "limits"  # In place of a task's id: limits span all tasks.


class Entry(msgspec.Struct, omit_defaults=True):
    """`kind` says what happened, such as returned, noted or effect. `run` is one call of the handler."""

    kind: str
    step: str
    attempt: int
    run: str
    data: dict[str, Any]


def write(folder: Path, task_id: str, entry: Entry) -> None:
    with open(folder / f"{task_id}.journal", "ab", buffering=0) as file:
        # A kill can tear a line. The leading newline keeps the next one whole.
        file.write(b"\n" + msgspec.json.encode(entry) + b"\t")


def read(folder: Path, task_id: str) -> list[Entry]:
    path = folder / f"{task_id}.journal"
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    return [msgspec.json.decode(line, type=Entry) for line in lines if line.endswith(b"\t")]


def remove(folder: Path, task_id: str) -> None:
    (folder / f"{task_id}.journal").unlink(missing_ok=True)


def effects(entries: list[Entry]) -> dict[str, list[str]]:
    """The runs that acted, by step. After a look-up, the world refuses earlier attempts, which may be only frozen."""
    acts: dict[str, list[str]] = {}
    refused: dict[str, int] = {}
    for entry in entries:
        if entry.kind == "looked-up":
            refused[entry.step] = entry.attempt
        elif entry.kind == "effect" and entry.attempt > refused.get(entry.step, 0):
            acts.setdefault(entry.step, []).append(entry.run)
    return acts
