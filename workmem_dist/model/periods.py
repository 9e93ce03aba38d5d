"""The days and months that a query names, in ISO form or in English."""

import re
from datetime import date, timedelta
from typing import NamedTuple

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_WRITTEN = re.compile(rf"\b(?:{_DAY} (?:of )?)?({'|'.join(_MONTHS)})\b(?: {_DAY}\b)?(?:,? ?(\d{{4}})\b)?", re.I | re.A)
_ISO = re.compile(r"\b(\d{4})-(\d\d)(?:-(\d\d))?(?!\d)")
_BEFORE_A_MONTH = ("in ", "of ", "during ", "last ", "early ", "late ", "mid-")
# People tell of a day on that day or soon after.
_DELAYS = tuple(timedelta(days) for days in range(4))
_MOST, _MAX_CHARACTERS = 4, 2000


class Period(NamedTuple):
    """A year or a day of 0 stands for any."""

    year: int
    month: int
    day: int

    def holds(self, told: date) -> bool:
        days = (told - delay for delay in _DELAYS if told - date.min >= delay)
        return any(day.month == self.month and self.year in (0, day.year) and self.day in (0, day.day) for day in days)


def periods_in(query: str) -> list[Period]:
    query = query[:_MAX_CHARACTERS]
    found = [Period(int(year), int(month), int(day or 0)) for year, month, day in _ISO.findall(query)]
    for match in _WRITTEN.finditer(query):
        before, month, after, year = match.groups()
        # Alone, "may" or "April" need not be a month.
        if before or after or year or query[: match.start()].lower().endswith(_BEFORE_A_MONTH):
            found.append(Period(int(year or 0), _MONTHS.index(month.casefold().title()) + 1, int(before or after or 0)))
    return found[:_MOST]
