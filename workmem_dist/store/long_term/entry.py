"""A record in the form that every built-in store keeps."""

import hashlib
from typing import NamedTuple

from workmem_dist.model.terms import record_terms
from workmem_dist.model.values import clean_text, decode


class Entry(NamedTuple):
    """`id`, `key`, `handle` and `value` are digests, so that what outlives an erased record holds none of its text.

    `handle` is empty for a record that no task promoted.
    `at` counts microseconds. `body` is the record itself: a line of JSON without the value, then the value's.
    """

    id: str
    scope: str
    key: str
    handle: str
    epoch: int
    at: int
    value: str
    terms: list[str]
    body: str

    @property
    def promotion(self) -> str:
        return promotion_digest(self.handle, self.key, self.value)


def digest(text: str) -> str:
    return hashlib.blake2b(clean_text(text).encode(), digest_size=16).hexdigest()


def promotion_digest(handle: str, key: str, value: str) -> str:
    """Stands for one task giving one key one value, in whichever epoch.

    A store keeps it with the number of times that the key or its scope had been forgotten until then. Once that
    number has risen it is a tombstone, even if the record was withdrawn when `forget` came.
    """
    return digest(f"{handle} {key} {value}")


def terms_of(body: str) -> list[str]:
    """What a record is found by. An index can always be made again from the bodies."""
    heading, value = body.split("\n", 1)
    fields = decode(heading)
    return record_terms(fields["key"], value, fields["goal"])
