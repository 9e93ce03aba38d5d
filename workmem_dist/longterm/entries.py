"""From records to the entries that stores keep, and back."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from workmem_dist.longterm.protocol import Origin
from workmem_dist.model.records import Record
from workmem_dist.model.values import decode, encode
from workmem_dist.store.long_term.entry import Entry, digest, terms_of

_EARLIEST = datetime.min.replace(tzinfo=UTC)


def to_entries(records: Mapping[str, Record], origin: Origin | None) -> list[Entry]:
    """Oldest first. A bad value raises here, before any record is stored."""
    return sorted((_to_entry(id, record, origin) for id, record in records.items()), key=lambda entry: entry.at)


def to_records(bodies: list[str]) -> list[Record]:
    lines = (body.split("\n", 1) for body in bodies)
    return [msgspec.structs.replace(decode(heading, Record), value=decode(value)) for heading, value in lines]


def _to_entry(id: str, record: Record, origin: Origin | None) -> Entry:
    handle, epoch = (digest(origin.handle), origin.epoch) if origin else ("", 0)
    value = encode(record.value)
    at = record.at.astimezone(UTC)
    heading = encode(msgspec.structs.asdict(record) | {"value": None, "at": at}, "record")
    body = f"{heading}\n{value}"
    return Entry(
        id=digest(f"{handle} {epoch} {id}"),
        scope=record.scope,
        key=digest(record.key),
        handle=handle,
        epoch=epoch,
        at=(at - _EARLIEST) // timedelta(microseconds=1),
        value=digest(encode(_with_sorted_keys(decode(value))) if value[0] in "[{" else value),
        terms=terms_of(body),
        body=body,
    )


def _with_sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_sorted_keys(value[key]) for key in sorted(value)}
    return [_with_sorted_keys(item) for item in value] if isinstance(value, list) else value
