"""Full-text search on PostgreSQL. It shortlists by BM25: `ts_rank` does not know that a rare word tells more."""

from collections.abc import Iterable

from workmem_dist.longterm.postgres_schema import Db, rows
from workmem_dist.longterm.ranking import SPAN, Hit, Row, spoken, to_hits
from workmem_dist.model.scoring import Census, Query, Scorer
from workmem_dist.model.terms import TURN_MARK

# `setweight` marks the query's lexemes and `ts_filter` keeps them. k1 is 1.2 and b is 0.75, as in SQLite's FTS5.
_SHORTLIST = """
    WITH postings AS (
        SELECT number, terms, lexeme COLLATE "C" AS lexeme, cardinality(positions)::float8 AS times
        FROM workmem.records, unnest(ts_filter(setweight(search, 'A', %(lexemes)s::text[]), '{a}'))
        WHERE search @@ %(query)s::tsquery
    ), weights AS MATERIALIZED (
        SELECT lexeme, holders, ln((records + 1) / (holders + 0.5))::float8 AS rarity,
            terms::float8 / records AS usual_terms
        FROM (SELECT lexeme, count(*) AS holders FROM postings GROUP BY lexeme) AS counts, workmem.scopes
        WHERE id = %(scope)s
    )
    SELECT records, terms, (SELECT json_object_agg(lexeme, holders) FROM weights), ARRAY(
        SELECT number FROM postings JOIN weights USING (lexeme) GROUP BY number
        ORDER BY sum(rarity * times / (times + 1.2 * (0.25 + 0.75 * postings.terms / usual_terms))) DESC, number DESC
        LIMIT %(size)s
    ) FROM workmem.scopes WHERE id = %(scope)s
"""
_WITH_NEWEST = """
    SELECT unnest(ARRAY[number, (
        SELECT number FROM workmem.records WHERE scope = hit.scope AND key = hit.key
        ORDER BY at DESC, number DESC LIMIT 1
    )]) FROM workmem.records AS hit WHERE number = ANY(%s::bigint[]) AND scope = %s
"""
_ROWS = """
    SELECT key, at, number, terms, (
        SELECT json_object_agg(lexeme, cardinality(positions)) FROM unnest(search)
        WHERE lexeme = ANY(%(lexemes)s::text[]) OR starts_with(lexeme, %(mark)s)
    ) FROM workmem.records WHERE number = ANY(%(numbers)s::bigint[])
"""
_RUNS = f"""
    SELECT middle, ARRAY(
        SELECT number FROM workmem.records WHERE scope = %(scope)s AND number < middle
        ORDER BY scope DESC, number DESC LIMIT {SPAN}
    ) || ARRAY(
        SELECT number FROM workmem.records WHERE scope = %(scope)s AND number >= middle
        ORDER BY scope, number LIMIT {SPAN + 1}
    ) FROM unnest(%(numbers)s::bigint[]) AS middle
"""


def to_tsvector(scope: int, terms: list[str]) -> str:
    """Our own terms, not PostgreSQL's parser's, so that every store finds the same records."""
    return " ".join(f"{_lexeme(scope, term)}:{position}" for position, term in enumerate(terms, 1))


async def find_hits(db: Db, scopes: list[int], query: Query, size: int, also: Iterable[int] = ()) -> list[Hit]:
    """Scores each scope's `size` best records by words, and those numbered in `also`."""
    censuses, shortlists = [], {}
    for scope in scopes:
        lexemes = [_lexeme(scope, term) for term in query.terms]
        values = {"scope": scope, "lexemes": lexemes, "query": " | ".join(lexemes), "size": size}
        for records, length, holders, best in await rows(db, _SHORTLIST, values):
            censuses.append(Census(records, length, _by_term(holders)))
            shortlists[scope] = [*best, *also]
    scorer, hits = Scorer(query, censuses), []
    for scope, best in shortlists.items():
        listed = await _rows(db, scope, query, {number for (number,) in await rows(db, _WITH_NEWEST, [best, scope])})
        turns = spoken(listed)
        runs = {n: sorted(run) for n, run in await rows(db, _RUNS, {"scope": scope, "numbers": turns})} if turns else {}
        nearby = await _rows(db, scope, query, set().union(*runs.values()) - set(listed))
        hits += to_hits(scorer, str(scope), listed, runs, nearby)
    return hits


async def _rows(db: Db, scope: int, query: Query, numbers: set[int]) -> dict[int, Row]:
    lexemes = [_lexeme(scope, term) for term in query.terms]
    values = {"lexemes": lexemes, "mark": _lexeme(scope, TURN_MARK), "numbers": list(numbers)}
    found = await rows(db, _ROWS, values) if numbers else []
    return {number: Row.of(key, at, number, _by_term(times), length) for key, at, number, length, times in found}


def _lexeme(scope: int, term: str) -> str:
    return f"{scope}x{term}"


def _by_term(counts: dict[str, int] | None) -> dict[str, int]:
    return {lexeme.partition("x")[2]: count for lexeme, count in (counts or {}).items()}
