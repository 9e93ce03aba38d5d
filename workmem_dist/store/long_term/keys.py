"""The name of every key of long-term memory, and what it holds. Capitals are digests, but for AT, EPOCH and counts."""

from enum import StrEnum, auto


class ScopeKey(StrEnum):
    """The keys of one scope. Scripts know them by these names, in lower case."""

    # hash: the `last` NUMBER given, the count of `records`, their summed `length` in terms
    TOTALS = auto()
    # hash: NUMBER -> "KEY AT BODY PARTS LENGTH term...", which leads to all else of the record
    RECORDS = auto()
    # hash: "BODY:PART" -> text. Part 0 is written last, with the record
    BODIES = auto()
    # sorted set, by member: "KEY AT NUMBER VALUE"
    VERSIONS = auto()
    # sorted set: "term NUMBER", scored as postings.py says
    INDEX = auto()
    # sorted set, by member: "NUMBER ID HANDLE EPOCH", for the record's own id and those that brought the same value
    VOUCHERS = auto()
    # sorted set, by member: "HANDLE EPOCH NUMBER ID", for each id that a task promoted
    ORIGINS = auto()
    # set: each ID that was added without a task, while its record lasts
    STANDING = auto()

    # The rest outlive the scope's records.
    # set: each ID that a task promoted
    IDS = auto()
    # hash: HANDLE -> the lowest EPOCH that may still add
    FENCES = auto()
    # hash: PROMOTION -> how often its key and its scope had been forgotten when it first came
    PROMOTIONS = auto()
    # hash: KEY, or "" for the whole scope -> how often it was forgotten
    FORGETTINGS = auto()
    # string: there once the scope has been copied from format 1
    MIGRATED = auto()


def scope_list(prefix: str) -> str:
    """A set: the digest of each scope that has records."""
    return f"{prefix}long-term:listed"


def scope_prefix(prefix: str, scope_digest: str) -> str:
    """A scope's keys share a hash tag."""
    return f"{prefix}long-term:scope:{{{scope_digest}}}:"


def receipt_name(lane_id: str) -> str:
    """A string under the scope's prefix, which holds only numbers and expires."""
    return f"{lane_id}:receipts"


# Format 1 named a scope in hexadecimal. While a migrated scope has records, each of these keys is a guard:
# a string, on which every command of an older process fails.
GUARDS = ("totals", "records", "bodies", "versions", "index", "fences")
FORMAT_1_KEYS = (*GUARDS, "vouchers", "origins", "standing", "ids")


def format_1_prefix(prefix: str, scope: str) -> str:
    return f"{prefix}long-term:{{{scope.encode().hex()}}}:"
