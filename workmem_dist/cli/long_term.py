"""The commands that search, erase and move long-term memory."""

import asyncio
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, FileBinaryRead, Option

from workmem_dist import InvalidValue, Memory, Record
from workmem_dist.cli.options import AsJson, Namespace, Url, with_memory
from workmem_dist.cli.record_files import checked_records, to_line, written_whole
from workmem_dist.cli.signals import until_signal
from workmem_dist.cli.terminal import clock, say, show, show_json
from workmem_dist.client.connecting import connect_unbound
from workmem_dist.model.values import encode
from workmem_dist.runtime.services import MAX_RECALL


def recall(
    query: Annotated[str, Argument(metavar="QUERY", help="Plain words.")],
    scopes: Annotated[
        list[str] | None, Option("--scope", metavar="SCOPE", help="May be repeated. Default: the scope `default`.")
    ] = None,
    limit: Annotated[int, Option(min=1, max=MAX_RECALL, metavar="N", help="At most this many records.")] = 5,
    as_json: AsJson = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Show the long-term records that bear on a query, best first."""
    records = with_memory(url, namespace, lambda memory: memory.recall(query, scope=scopes or None, limit=limit))
    for record in records:
        if as_json:
            show_json(record)
        else:
            source = f"task {record.task_id}" if record.task_id else "remembered"
            show(f"{clock(record.at)}  {record.scope}  {record.key} ({source}): {encode(record.value)}")
    if not records:
        say(f"nothing bears on that in scope {', '.join(scopes or ['default'])}")


def forget(
    scopes: Annotated[list[str], Option("--scope", metavar="SCOPE", help="The scope to erase from.")],
    keys: Annotated[
        list[str] | None, Option("--key", metavar="KEY", help="Only this key's records. Default: the whole scope.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Erase a scope's long-term records, or those of one key, for good."""
    scope, key = _only(scopes, "--scope") or "", _only(keys, "--key")
    count = with_memory(url, namespace, lambda memory: memory.forget(scope=scope, key=key))
    show(f"erased {_records(count)} from scope {scope}")


def erase(
    scopes: Annotated[list[str], Option("--scope", metavar="SCOPE", help="The scope to erase.")],
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Erase a scope's tasks, sessions, records and events, for good. Safe to repeat."""
    scope = _only(scopes, "--scope") or ""
    counts = with_memory(url, namespace, lambda memory: memory.erase(scope=scope))
    show(f"erased scope {scope} ({', '.join(f'{name}: {count:,}' for name, count in counts.items())})")


def export(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: stdout.")] = None,
    scopes: Annotated[
        list[str] | None, Option("--scope", metavar="SCOPE", help="May be repeated. Default: every scope.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Write long-term records as JSON Lines."""

    async def write(memory: Memory) -> None:
        count = 0
        with nullcontext(sys.stdout.buffer) if file is None or str(file) == "-" else written_whole(file) as output:
            for scope in dict.fromkeys(scopes) if scopes else [None]:
                async for record in memory.export_records(scope):
                    output.write(to_line(record))
                    count += 1
            output.flush()
        say(f"exported {_records(count)}")

    if stopped_by := with_memory(url, namespace, lambda memory: until_signal(write(memory))):
        sys.exit(128 + stopped_by)


def import_(
    file: Annotated[FileBinaryRead, Argument(metavar="FILE", help="JSON Lines, as `export` writes; - is stdin.")],
    switch: Annotated[bool, Option("--switch", help="Import into another store and bind the namespace to it.")] = False,
    long_term: Annotated[
        str | None, Option(metavar="STORE", help="The store to switch to. Default: $WORKMEM_LONG_TERM.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Add the records of a JSON Lines file to long-term memory. Safe to repeat."""
    if long_term is not None and not switch:
        raise BadParameter("--long-term names the store to switch to, so it needs --switch")
    target = os.environ.get("WORKMEM_LONG_TERM", "") if long_term is None else long_term
    if switch and not target:
        raise InvalidValue("--switch needs the new store: give --long-term or set WORKMEM_LONG_TERM")
    with checked_records(file, getattr(file, "name", "stdin")) as records:
        if switch:
            count = asyncio.run(_switch(url, namespace, target, records))
        else:
            count = with_memory(url, namespace, lambda memory: memory.import_records(records))
    show(f"imported {_records(count)}")
    if switch:
        show("the namespace now uses the new store: restart its processes with WORKMEM_LONG_TERM set to it")


async def _switch(url: str | None, namespace: str | None, target: str, records: Iterable[Record]) -> int:
    async with connect_unbound(url, namespace) as memory:
        if memory.label.startswith("memory://"):
            raise InvalidValue("memory:// keeps no binding to a store; give a server's URL")
        return await memory.switch_long_term(target, records)


def _only(values: list[str] | None, option: str) -> str | None:
    # A repeated option otherwise keeps its last value, and the user would take the others for erased.
    if values and len(values) > 1:
        raise BadParameter(f"give {option} once")
    return values[0] if values else None


def _records(count: int) -> str:
    return f"{count:,} record{'' if count == 1 else 's'}"
