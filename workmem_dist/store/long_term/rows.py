"""The packed members and fields of a scope's keys, as keys.py lists them."""

from typing import Any, NamedTuple, Self

from workmem_dist.store.long_term import postings


class Body(NamedTuple):
    """Where a record's text is."""

    name: str
    parts: int

    def field(self, part: int) -> str:
        return f"{self.name}:{part}"


class Summary(NamedTuple):
    key: str
    at: int
    body: Body
    length: int
    terms: list[str]

    @classmethod
    def parse(cls, packed: str) -> Self:
        key, at, body, parts, length, *terms = packed.split(" ")
        return cls(key, int(at), Body(body, int(parts)), int(length), terms)


class Version(NamedTuple):
    key: str
    at: int
    number: str
    value: str

    @classmethod
    def parse(cls, packed: str) -> Self:
        key, at, number, value = packed.split(" ")
        return cls(key, int(at), number, value)


def record_arguments(key: str, at: int, value: str, body: Body, terms: list[str]) -> dict[str, Any]:
    """What lua/lib/long_term_record.lua needs to store a record."""
    return {
        "key": key,
        "at": sortable_at(at),
        "value": value,
        "body": body.name,
        "parts": body.parts,
        "length": len(terms),
        "postings": postings.pack(terms),
    }


def sortable_number(number: int) -> str:
    return f"{number:010}"


def sortable_at(at: int) -> str:
    return f"{at:018}"


def sortable_epoch(epoch: int) -> str:
    return f"{epoch:012}"
