"""Adds records from outside a task to a long-term store."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from workmem_dist.errors import InvalidValue
from workmem_dist.longterm.protocol import LongTermStore
from workmem_dist.model.names import check_name
from workmem_dist.model.records import Record
from workmem_dist.model.values import encode

RECORDS_A_BATCH = 100


async def import_records(store: LongTermStore, records: Iterable[Record]) -> int:
    """Ids come from the content, so an import that was broken off can be run again."""
    count, remaining = 0, iter(records)
    while batch := list(islice(remaining, RECORDS_A_BATCH)):
        await store.add({_id_of(record): record for record in batch})
        count += len(batch)
    return count


def _id_of(record: Record) -> str:
    if not isinstance(record, Record) or not isinstance(record.at, datetime) or record.at.tzinfo is None:
        raise InvalidValue("each record must be a Record whose `at` is a datetime with a time zone")
    name = f"{check_name(record.scope, 'scope')}\t{check_name(record.key, 'key')}\t{record.at.timestamp()}\t"
    return hashlib.sha256((name + encode(record.value, f"record {record.key!r}")).encode()).hexdigest()[:32]
