"""Full-text search on PostgreSQL, ranked by BM25: `ts_rank` does not know that a rare word tells more."""

from workmem_dist.longterm.postgres_schema import Db, rows
from workmem_dist.longterm.ranking import Hit

# `setweight` marks the query's lexemes and `ts_filter` keeps them. k1 is 1.2 and b is 0.75, as in SQLite's FTS5.
_BEST = """
    WITH postings AS (
        SELECT number, terms, lexeme COLLATE "C" AS lexeme, cardinality(positions)::float8 AS times
        FROM workmem.records, unnest(ts_filter(setweight(search, 'A', %(lexemes)s::text[]), '{a}'))
        WHERE search @@ %(query)s::tsquery
    ), weights AS MATERIALIZED (
        SELECT lexeme, greatest(ln((records - holders + 0.5) / (holders + 0.5)), 1e-6) AS rarity,
            terms::float8 / records AS usual_terms
        FROM (SELECT lexeme, count(*)::float8 AS holders FROM postings GROUP BY lexeme) AS counts, workmem.scopes
        WHERE id = %(scope)s
    )
    SELECT number, sum(rarity * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * terms / usual_terms))) AS score
    FROM postings JOIN weights USING (lexeme) GROUP BY number ORDER BY score DESC, number DESC LIMIT %(size)s
"""
_WITH_NEWEST = """
    SELECT scope, key, at, number, tsvector_to_array(ts_filter(setweight(search, 'A', %(lexemes)s::text[]), '{a}'))
    FROM workmem.records WHERE number = ANY(%(numbers)s::bigint[] || ARRAY(
        SELECT (
            SELECT number FROM workmem.records WHERE scope = hit.scope AND key = hit.key
            ORDER BY at DESC, number DESC LIMIT 1
        ) FROM workmem.records AS hit WHERE number = ANY(%(numbers)s::bigint[])
    ))
"""


def to_tsvector(scope: int, terms: list[str]) -> str:
    """Our own terms, not PostgreSQL's parser's, so that every store finds the same records."""
    return " ".join(f"{_lexeme(scope, term)}:{position}" for position, term in enumerate(terms, 1))


async def best_by_words(db: Db, scopes: list[int], terms: list[str], size: int) -> dict[int, float]:
    """The scores of each scope's `size` best records, by number."""
    scores: dict[int, float] = {}
    for scope in scopes:
        lexemes = [_lexeme(scope, term) for term in terms]
        values = {"scope": scope, "lexemes": lexemes, "query": " | ".join(lexemes), "size": size}
        scores.update(await rows(db, _BEST, values))
    return scores


async def to_hits(db: Db, scopes: list[int], terms: list[str], scores: dict[int, float]) -> list[Hit]:
    """The scored records, and the newest record of each one's key."""
    lexemes = [_lexeme(scope, term) for scope in scopes for term in terms]
    return [
        Hit(str(scope), key, at, number, scores.get(number, 0), frozenset(matched))
        for scope, key, at, number, matched in await rows(db, _WITH_NEWEST, {"lexemes": lexemes, "numbers": [*scores]})
    ]


def _lexeme(scope: int, term: str) -> str:
    return f"{scope}x{term}"
