"""A large value is stored once, in chunks; what stands in its place says where, and what it looks like."""

import base64
import hashlib
import re
from collections.abc import Iterator

import msgspec

from workmem_dist.model.shape import describe
from workmem_dist.model.values import as_text

BULKY_CHARACTERS = 16_384
_BLOCK = 2**18
_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835

# Text by its name: the chunks of bulky values, and under each value's `sha` the names of its chunks.
Chunks = dict[str, str]


class Bulky(msgspec.Struct, frozen=True):
    sha: str
    size: int
    preview: str


def pack(encoded: str, chunks: Chunks) -> str:
    """The stored form of some JSON: itself, or `@` and a `Bulky`, whose chunks are added to `chunks`."""
    if len(encoded) <= BULKY_CHARACTERS:
        return encoded
    bulky, names = Bulky(hashlib.sha256(encoded.encode()).hexdigest()[:32], len(encoded), describe(encoded)), []
    for chunk in _cut(encoded):
        names.append(name := base64.urlsafe_b64encode(hashlib.sha256(chunk.encode()).digest()[:12]).decode())
        chunks[name] = chunk
    chunks[bulky.sha] = " ".join(names)
    return "@" + msgspec.json.encode(bulky).decode()


def _cut(text: str) -> Iterator[str]:
    """Cuts where the content says, so that the versions of a value share every chunk that an edit does not touch.

    Multiplying the text as one long number makes each byte a hash of the 16 before it, at the speed of C.
    """
    usual = 2**11 if len(text) < 2**20 else 2**13 if len(text) < 2**23 else 2**15
    mark, start = re.compile(rb"\x55[\x00-\x%02x]" % (2**16 // usual - 1)), 0
    blocks = (text[at : at + _BLOCK].encode("utf-32-le")[::4] for at in range(0, len(text), _BLOCK))
    hashed = b"".join((int.from_bytes(b, "little") * _MIXER).to_bytes(len(b) + 16, "little")[:-16] for b in blocks)
    while start < len(text):
        found = mark.search(hashed, start + usual // 8, start + 4 * usual)
        end = found.end() if found else start + 4 * usual
        yield text[start:end]
        start = end


def bulky_of(stored: str) -> Bulky | None:
    return msgspec.json.decode(stored[1:], type=Bulky) if stored.startswith("@") else None


def brief(stored: str) -> str:
    """A value as text, or a bulky one's preview."""
    return bulky.preview if (bulky := bulky_of(stored)) else as_text(stored)


def glimpse(stored: str, length: int) -> str:
    """The start of a value's JSON, in which "5" and 5 look different, or of a bulky one's preview."""
    text = bulky.preview if (bulky := bulky_of(stored)) else stored
    return text if len(text) <= length else f"{text[:length]}…"
