"""A large value is stored once, in chunks; what stands in its place says where, and what it looks like."""

import hashlib

import msgspec

from workmem_dist.model.shape import describe
from workmem_dist.model.values import as_text

BULKY_CHARACTERS = 16_384
CHUNK_CHARACTERS = 131_072


class Bulky(msgspec.Struct, frozen=True):
    sha: str
    size: int
    preview: str

    @property
    def fields(self) -> list[str]:
        return [f"{self.sha}:{start}" for start in range(0, self.size, CHUNK_CHARACTERS)]


def pack(encoded: str, chunks: dict[str, str]) -> str:
    """The stored form of some JSON: itself, or `@` and a `Bulky`, whose chunks are added to `chunks`."""
    if len(encoded) <= BULKY_CHARACTERS:
        return encoded
    bulky = Bulky(hashlib.sha256(encoded.encode()).hexdigest()[:32], len(encoded), describe(encoded))
    for number, field in enumerate(bulky.fields):
        chunks[field] = encoded[number * CHUNK_CHARACTERS : (number + 1) * CHUNK_CHARACTERS]
    return "@" + msgspec.json.encode(bulky).decode()


def bulky_of(stored: str) -> Bulky | None:
    return msgspec.json.decode(stored[1:], type=Bulky) if stored.startswith("@") else None


def brief(stored: str) -> str:
    """A value as text, or a bulky one's preview."""
    return bulky.preview if (bulky := bulky_of(stored)) else as_text(stored)


def glimpse(stored: str, length: int) -> str:
    """The start of a value's JSON, in which "5" and 5 look different, or of a bulky one's preview."""
    text = bulky.preview if (bulky := bulky_of(stored)) else stored
    return text if len(text) <= length else f"{text[:length]}…"
