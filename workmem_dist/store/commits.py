"""Cuts what a report changes into pages that one call can take, and uploads what does not go with the report."""

import secrets
from collections.abc import Iterator

import msgspec

from workmem_dist.model.bulky import Chunks
from workmem_dist.store.schema.constants import CHARACTERS_A_UNIT
from workmem_dist.store.schema.keys import Blob
from workmem_dist.store.schema.requests import Credentials, Page, Report
from workmem_dist.store.values import Values

UNITS_A_PAGE = 50
READS_A_PAGE = 4 * UNITS_A_PAGE
_UNITS = dict.fromkeys(Page.__struct_fields__, 1.0) | {"reads": UNITS_A_PAGE / READS_A_PAGE, "jobs": 0.25}


async def attach(values: Values, report: Report, changes: Page, chunks: Chunks) -> None:
    """Makes the report carry the changes, in place of any that it had."""
    pages = [changes] if units_of(changes) <= UNITS_A_PAGE else list(_cut(changes))
    report.page, report.pages = (changes, None) if len(pages) == 1 else (None, len(pages))
    report.upload = upload = secrets.token_hex(6) if chunks or report.pages else None
    if report.pages:
        chunks = chunks | {
            f"{Blob.page}:{upload}:{number}": msgspec.json.encode(page).decode() for number, page in enumerate(pages, 1)
        }
    if upload:
        by = Credentials(report.step, report.token) if report.step and report.token else None
        await values.upload(chunks, by, upload)


def units_of(page: Page) -> float:
    """About how much of a call's budget it takes."""
    count = sum(len(getattr(page, part)) * units for part, units in _UNITS.items())
    return count + len(msgspec.json.encode(page)) / CHARACTERS_A_UNIT


def _cut(changes: Page) -> Iterator[Page]:
    page, load = Page(), 0.0
    for part, units in _UNITS.items():
        for item in getattr(changes, part):
            weight = units + len(msgspec.json.encode(item)) / CHARACTERS_A_UNIT
            if load and load + weight > UNITS_A_PAGE:
                yield page
                page, load = Page(), 0
            getattr(page, part).append(item)
            load += weight
    yield page
