"""The index in memory that `search` and contexts rank with."""

import random
import re
from datetime import UTC, datetime

import pytest

from workmem_dist.model.ranking import Index
from workmem_dist.model.terms import query_terms, text_terms


def index_of(*texts, **options):
    index = Index()
    for number, text in enumerate(texts):
        index.add(number, text, **options)
    return index


def ids(index, query, limit=20, **options):
    return [match.id for match in index.search(query, limit, **options)]


def test_coverage_is_the_share_of_the_querys_rarity():
    index = index_of("zebra invoice", "zebra", "invoice", "invoice", "invoice", "parcel")
    coverage = {match.id: match.coverage for match in index.search("zebra invoice", 9)}
    assert list(coverage) == [0, 1, 4, 3, 2]
    assert coverage[0] == 1
    assert coverage[1] > 0.5
    assert coverage[1] + coverage[2] == pytest.approx(1)


@pytest.mark.parametrize(("query", "limit"), [("", 5), ("the", 5), ("zebra", 5), ("invoice", 0), ("\ud800", 5)])
def test_a_search_may_find_nothing(query, limit):
    assert index_of("the invoice").search(query, limit) == Index().search(query, limit) == []


def test_only_turns_of_one_thread_are_neighbours():
    index = Index()
    index.add("question", "Where did you spend the holiday?", thread="a")
    index.add("elsewhere", "Porto", thread="b")
    index.add("alone", "Faro")
    index.add("answer", "Lisbon", thread="a")
    assert ids(index, "holiday") == ["answer", "question"]


def test_a_named_speaker_comes_first():
    index = Index()
    index.add("own", "I play the cello", thread=1, speaker="Ann")
    index.add("other", "I play the cello, Ann", thread=1, speaker="Bob")
    assert ids(index, "What does Ann play?") == ["own", "other"]
    assert ids(index, "What does Bob play?") == ["other", "own"]


@pytest.mark.parametrize("when", ["in May", "on 8 May, 2023", "on May 7th", "2023-05-08", "2023-05"])
def test_a_named_date_comes_first(when):
    index = Index()
    for month in (5, 6):
        index.add(month, "went hiking", at=datetime(2023, month, 8, tzinfo=UTC))
    assert ids(index, f"hiking {when}") == [5, 6]
    assert ids(index, "may I go hiking") == ids(index, "hiking in May 2024") == [6, 5]


def test_strict_drops_an_incidental_word():
    index = index_of("the printer jams", "the sales team")
    assert ids(index, "Tell the team why the printer jams") == [0, 1]
    assert ids(index, "Tell the team why the printer jams", strict=True) == [0]


def test_common_words_still_count_among_many_documents():
    index = index_of("zebra invoice sent", *["zebra parcel sent"] * 30, *["invoice sent"] * 13_000, *["sent"] * 500)
    assert ids(index, "zebra invoice sent", 1) == [0]


@pytest.mark.parametrize("seed", range(10))
def test_a_changed_index_ranks_as_a_new_one_does(seed):
    pick, words = random.Random(seed), ["red", "green", "blue", "pink", "grey?"]
    changed, kept = Index(), {}
    for _ in range(80):
        id, text, thread = pick.randrange(15), " ".join(pick.choices(words, k=2)), pick.choice([None, 0, 1])
        if pick.random() < 0.3:
            changed.remove(id)
            kept.pop(id, None)
            continue
        changed.add(id, text, thread=thread)
        if id in kept and kept[id][1] != thread:
            del kept[id]
        kept[id] = text, thread
    new = Index()
    for id, (text, thread) in kept.items():
        new.add(id, text, thread=thread)
    assert len(changed) == len(kept)
    assert changed.search("red blue", 20) == new.search("red blue", 20) != []


@pytest.mark.parametrize("seed", range(5))
def test_a_term_is_never_syntax(seed):
    text = "".join(random.Random(seed).choices("abAB19éЖ漢ǅİ½ℂ" * 3 + "-.@+_#:/'\"\\*&|( \0\n\ud800", k=9000))
    terms = text_terms(text) + query_terms(text) + text_terms("a." * 99 + "b")
    assert [term for term in terms if not re.fullmatch(r"[a-z0-9\x80-\ud7ff\uff00-\uffef]{1,200}", term)] == []
