"""The read set: all that an attempt was shown, by which a correction finds its step."""

from collections.abc import Iterable

from workmem_dist.store.schema.requests import Read


class ReadSet:
    def __init__(self) -> None:
        self._versions: dict[tuple[str, int], int] = {}  # The earliest at which each slot of each key was read.
        self._sealed: list[Read] = []
        self._pinned: dict[str, set[Read]] = {}

    def __bool__(self) -> bool:
        return bool(self._versions)

    def add(self, read: Read) -> None:
        key, slot, version = read
        self._versions[key, slot] = min(version, self._versions.get((key, slot), version))

    def all(self) -> list[Read]:
        return [Read(key, slot, version) for (key, slot), version in self._versions.items()]

    def with_sealed(self) -> list[Read]:
        return self._sealed + self.all()

    def seal(self) -> None:
        """At a spawn's end. Reads that a memo has pinned stay on record where they were made, before the children."""
        pinned = self._pinned.pop("note", ())
        for read in self.all():
            if read in pinned:
                self._sealed.append(read)
                del self._versions[read[:2]]

    def not_pinned_by(self, what: str) -> list[Read]:
        """What outlives the attempt, such as a note, puts the reads that it rests on on record at once."""
        pinned = self._pinned.get(what, ())
        return [read for read in self.all() if read not in pinned]

    def pin(self, what: str, reads: Iterable[Read]) -> None:
        self._pinned.setdefault(what, set()).update(reads)
