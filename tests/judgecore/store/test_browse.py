from dataclasses import replace

import pytest

from judgecore.store import erasure
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index import browse, search
from judgecore.store.verdicts.search_index.browse import VerdictSearch
from judgecore.verdict import Escalation
from tests.support.verdict_history import DAY, NOW, judgment, store, verdict


def found(database, size=100, **wanted):
    with database.read() as connection:
        return browse.page(connection, VerdictSearch(**wanted), size).verdicts


def test_each_filter_keeps_only_its_own_verdicts(database):
    plain, failed, unscored, escalated, other, refund = store(
        database,
        [
            verdict(True, NOW - 1),
            verdict(False, NOW - 2, failed_tools=("search",)),
            verdict(None, NOW - 3),
            verdict(False, NOW - 4, escalation=Escalation.AUDIT, strong=judgment(True, "strong")),
            verdict(True, NOW - 5, rubric="safety", segments={"feature": "refunds"}),
            verdict(True, NOW - 2 * DAY, segments={"feature": "Refunds"}),
        ],
    )
    assert found(database) == [plain, failed, unscored, escalated, other, refund]
    assert found(database, label="fail") == found(database, segment="stratum=failed_tools") == [failed]
    assert found(database, label="unscored") == [unscored]
    assert found(database, tier="strong") == [escalated]
    assert found(database, rubric="safety") == found(database, segment="feature=refunds") == [other]
    assert found(database, until=NOW - DAY) == [refund]
    assert found(database, since=NOW - 4, until=NOW - 1, label="pass") == [escalated]
    assert found(database, rubric="safety", tier="strong") == []


def test_search_needs_every_word_in_either_tier_and_ignores_case_and_endings(database):
    strong = judgment(False, "strong", "The amount is invented.")
    both, one, japanese = store(
        database,
        [
            verdict(True, NOW - 1, reasoning="Two Refunds were issued.", escalation=Escalation.AUDIT, strong=strong),
            verdict(True, NOW - 2, reasoning="issue_refund() refunded order A-1042 at the CAFÉ\0."),
            verdict(True, NOW - 3, reasoning="注文は返金されました。"),
        ],
    )
    assert found(database, text="REFUND") == [both, one]
    assert found(database, text="invented refund") == [both]
    assert found(database, text="1042 café") == [one]
    assert found(database, text="返金") == [japanese]
    assert found(database, text="fund") == []


@pytest.mark.parametrize("text", ['"refund', "refund*", "-refund", "(refund:", "refund & !", "^refund'; --"])
def test_the_syntax_of_the_index_stays_text(database, text):
    wanted, _ = store(database, [verdict(True, reasoning="A refund."), verdict(True, reasoning="A delivery.")])
    assert found(database, text=text) == [wanted]


@pytest.mark.parametrize("wanted", [{}, {"text": "request"}])
def test_pages_hold_each_verdict_once_though_their_ids_collide(database, monkeypatch, wanted):
    monkeypatch.setattr(search, "_IDS_A_MILLISECOND", 64)
    monkeypatch.setattr(browse, "_NEWEST_TRIED_FIRST", 10)
    stored = store(database, [verdict(True, NOW - number // 30) for number in range(60)])
    seen, before = [], None
    with database.read() as connection:
        while not seen or before:
            page, before = browse.page(connection, VerdictSearch(**wanted), 7, before)
            seen += page
    assert sorted(each.trace_id for each in seen) == sorted(each.trace_id for each in stored)
    assert [each.traced_at for each in seen] == [each.traced_at for each in stored]


def test_a_match_far_below_the_newest_verdicts_is_found(database, monkeypatch):
    monkeypatch.setattr(browse, "_NEWEST_TRIED_FIRST", 10)
    rare, *_ = store(database, [verdict(True, NOW - DAY, reasoning="quagga")], [verdict(True) for _ in range(30)])
    assert found(database, text="quagga") == [rare]


def test_a_verdict_is_listed_once_it_is_finished_and_until_it_is_withdrawn(database):
    (pending,) = store(database, [verdict(False, escalation=Escalation.LOW_CONFIDENCE)])
    assert found(database) == []
    finished = replace(pending, strong=judgment(True, "strong"))
    store(database, [finished], [finished])
    assert found(database, text="request") == [finished]
    with database.write() as connection:
        verdicts.withdraw(connection, verdicts.Filter(trace_ids=[pending.trace_id]))
    store(database, [finished])
    assert found(database, text="request") == [finished]


def test_times_that_no_id_can_hold_are_still_listed(database):
    late, early = store(database, [verdict(True, 2**64 / 1e9), verdict(True, 0)])
    assert found(database) == [late, early]


@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_erased_words_leave_the_file(database):
    secret, kept = store(database, [verdict(True, reasoning="zebulonx"), verdict(True)])
    erased_word = b"zebulonx"
    with database.write() as connection:
        erasure.erase(connection, [secret.trace_id])
    assert any(erased_word in file.read_bytes() for file in database.file.parent.iterdir())
    erasure.scrub(database)
    assert not any(erased_word in file.read_bytes() for file in database.file.parent.iterdir())
    assert found(database, text="request") == [kept]


def test_many_old_matches_are_found_newest_first_across_days(database, monkeypatch):
    monkeypatch.setattr(browse, "_NEWEST_TRIED_FIRST", 10)
    monkeypatch.setattr(browse, "_FEW_MATCHES", 3)
    old = [verdict(True, NOW - (3 + number / 2) * DAY, reasoning="retired") for number in range(8)]
    store(database, old, [verdict(True, NOW - number * DAY / 10) for number in range(30)])
    with database.read() as connection:
        first, before = browse.page(connection, VerdictSearch(text="retired"), 5)
        assert (first, browse.page(connection, VerdictSearch(text="retired"), 5, before)) == (old[:5], (old[5:], None))
