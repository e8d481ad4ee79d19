from dataclasses import replace

import pytest

from judgecore.store import erasure
from judgecore.store.ingest import samples
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index import browse, search
from judgecore.store.verdicts.search_index.browse import VerdictSearch
from judgecore.trace import Message, Sample, ToolCall, Trace, Transcript
from tests.judgecore.store.test_browse import found
from tests.support.verdict_history import NOW, judgment, store, verdict


def judged(database, transcript, **fields):
    each = verdict(False, **fields)
    with database.write() as connection:
        samples.add(connection, [Sample(Trace(each.trace_id, 1, each.span, transcript), NOW, "successes", 1)], NOW)
    return store(database, [each])[0]


def test_signs_and_words_inside_a_sentence_are_found_and_nothing_else(database):
    sentences = {
        "$": "It charged $50.",
        "👍": "Thanks👍🏽!",
        "환불": "고객이 환불을 요청했습니다",
        "คืนเงิน": "ลูกค้าขอคืนเงินค่าสินค้า",
        "退款": "客户要求退款。",
        "款": "客户要求退款。",
        "キャンセル": "注文をｷｬﾝｾﾙしました",
        "वापसी": "ग्राहक ने वापसी मांगी",
        "iphone": "新しいiPhoneです",
    }
    stored = {text: verdict(True, reasoning=text) for text in sentences.values()}
    # This one has the same characters in other words.
    store(database, stored.values(), [verdict(True, reasoning="50 불환 เงินคืน 退出 ルセンャキ व पस")])
    for word, text in sentences.items():
        assert found(database, text=word) == [stored[text]], word
    assert found(database, text="?!") == found(database, text="?!", label="pass") == []


def test_a_word_that_is_not_indexed_does_not_match_everything(database):
    store(database, [verdict(True, reasoning="Fine.")])
    assert found(database, text="not", label="pass") == []


def test_words_of_the_exchange_are_found_together_with_the_reasoning_and_filters(database):
    steps = (ToolCall("lookup", "{}", "okapi", False), Message("assistant", "narwhal"), Message("user", "ibex"))
    transcript = Transcript("Where is my zebra?", "It was shipped.", system="pangolin", steps=steps)
    trace = judged(database, transcript, reasoning="The date is invented.")
    whole = judged(database, replace(transcript, request="Hello", turn_starts=(2,)))
    assert found(database, text="zebras shipping invented", label="fail") == [trace]
    assert found(database, text="narwhal ibex") == [whole]
    assert found(database, text="okapi") == found(database, text="pangolin") == []


def test_words_of_the_exchange_go_with_the_transcript(database):
    kept = judged(database, Transcript("zebulonx refunds 환불을", "date"), reasoning="The refund date is invented.")
    with database.write() as connection:
        erasure.expire_transcripts(connection, NOW + 1, 10)
        erasure.purge_index_within_a_day(connection, NOW)
    assert found(database, text="zebulonx") == found(database, text="환불") == []
    assert found(database, text="refund date", label="fail") == [kept]
    erasure.scrub(database)
    files = database.file.parent.iterdir() if database.file else ()
    assert not any(b"zebulonx" in file.read_bytes() for file in files)


@pytest.mark.parametrize("text", ["", "request"])
def test_a_count_is_exact_up_to_its_cap(database, monkeypatch, text):
    monkeypatch.setattr(browse, "_NEWEST_TRIED_FIRST", 10)
    store(database, [verdict(number % 2 == 0, NOW - number) for number in range(60)])
    with database.read() as connection:
        assert [browse.count(connection, VerdictSearch(text, label="fail"), most) for most in (3, 20, 99)] == [
            3,
            20,
            30,
        ]


def test_pass_and_fail_stand_for_a_rubrics_levels_in_the_index_and_in_a_filter(database):
    poor, good = replace(judgment(False), label="poor"), replace(judgment(True), label="good")
    outcomes = [(poor, None), (good, poor), (good, None), (poor, good), (judgment(None), None)]
    stored = [
        verdict(None, NOW - age, first=first, strong=strong and replace(strong, tier="strong"))
        for age, (first, strong) in enumerate(outcomes)
    ]
    store(database, stored)
    for label, expected in ("fail", stored[:2]), ("pass", stored[2:4]), ("poor", stored[:2]):
        with database.read() as connection:
            assert list(verdicts.find(connection, verdicts.Filter(label=label))) == expected
        assert found(database, label=label) == expected


@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_a_purge_in_many_steps_leaves_no_erased_word(database, monkeypatch):
    monkeypatch.setattr(search, "_PAGES_MERGED_AT_ONCE", 1)
    # Each pause between two steps is used to store another verdict.
    between = []
    monkeypatch.setattr(erasure.time, "sleep", lambda _: between.extend(store(database, [verdict(True)])))
    secret, *_ = store(
        database, [verdict(True, reasoning="zebulonx")], [verdict(True, user_id=f"u{n}") for n in range(900)]
    )
    with database.write() as connection:
        erasure.erase(connection, [secret.trace_id])
    erasure.scrub(database)
    assert len(between) > 1
    assert not any(b"zebulonx" in file.read_bytes() for file in database.file.parent.iterdir())
    assert len(found(database, size=2000, text="request")) == 900 + len(between)
