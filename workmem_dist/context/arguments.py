"""A tool call's arguments: as they were given, or with the long ones in part."""

from collections.abc import Iterator, Mapping

import msgspec

from workmem_dist.context.outline import Piece, by_form

SHORT = 240  # characters of arguments that always stay with their call


class Arguments:
    """Always a JSON object, as providers require. `lost` says that what was given could not be made one."""

    def __init__(self, encoded: str | None) -> None:
        self.lost = False
        self._fields: dict[str, msgspec.Raw] = {}
        try:
            self._fields = msgspec.json.decode(encoded or "{}", type=dict[str, msgspec.Raw])
        except msgspec.ValidationError:
            self._fields = {"input": msgspec.Raw(encoded or "")}
        except msgspec.DecodeError:
            self.lost = True
        room, self.long = SHORT, set()
        for key in sorted(self._fields, key=lambda key: len(self._fields[key])):
            if (room := room - len(key) - len(self._fields[key])) < 0:
                self.long.add(key)

    def pieces(self) -> Iterator[Piece]:
        """Of the long ones. What is no string stays or goes whole."""
        for key in filter(self.long.__contains__, self._fields):
            try:
                found = by_form(msgspec.json.decode(self._fields[key], type=str))
            except msgspec.DecodeError:
                found = [Piece(bytes(self._fields[key]).decode())]
            yield from (piece._replace(argument=key) for piece in found)

    def whole(self) -> str:
        return msgspec.json.encode(self._fields).decode()

    def with_only(self, long: Mapping[str, str | None]) -> str:
        """Of the long ones, just these: each as the text given, or whole for None."""
        fields = {
            key: long.get(key) or field for key, field in self._fields.items() if key in long or key not in self.long
        }
        return msgspec.json.encode(fields).decode()
