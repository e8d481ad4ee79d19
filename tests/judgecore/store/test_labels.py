import statistics
import time
from dataclasses import replace

import pytest

from judgecore.store import erasure
from judgecore.store.calibration import label_queue, labels
from judgecore.store.calibration.labels import Label
from tests.support.console import EXCHANGE, store_judged
from tests.support.verdict_history import DAY, NOW, spread, store, verdict

only_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)


def offers(database, limit=10_000, version="v1"):
    with database.read() as connection:
        return label_queue.next_offers(connection, "task_success", version, limit)


def give(database, trace_id, passed=True, probability=None, version="v1"):
    name, score = {True: ("pass", 1.0), False: ("fail", 0.0), None: (None, None)}[passed]
    label = Label(trace_id, "task_success", version, name, score, passed, "", NOW, probability)
    with database.write() as connection:
        labels.save(connection, label, labels.sample_of(connection, trace_id))


def checks(database, version="v1", since=0):
    with database.read() as connection:
        return labels.with_verdicts(connection, "task_success", version, since, NOW)


@only_sqlite
def test_the_queue_is_balanced_and_its_weights_give_back_the_rate_wherever_people_stop(database):
    week = [verdict(number % 10 > 0, NOW - number * 60, trace_id=f"{number:032x}") for number in range(4000)]
    passed = {each.trace_id: each.first.passed for each in store_judged(database, week)}
    queue = offers(database)
    assert 0.4 < statistics.mean(passed[trace_id] for trace_id, _ in queue[:200]) < 0.6
    for done in queue[:200], queue:
        rate = statistics.fmean([passed[trace_id] for trace_id, _ in done], [1 / chance for _, chance in done])
        assert rate == pytest.approx(0.9, abs=0.035)


def test_with_little_traffic_every_scored_trace_with_a_transcript_is_offered(database):
    wanted = store_judged(database, spread(40, 0.9, days_ago=7))
    store_judged(database, [verdict(None), verdict(True, rubric_version="v0"), verdict(True, rubric="safety")])
    store(database, [verdict(True)])
    assert sorted(offers(database)) == sorted((each.trace_id, 1.0) for each in wanted)


@pytest.mark.parametrize(
    ("alike", "unlike", "probability"),
    [(10, 90, 1), (90, 10, 1), (450, 50, 1 / 3), (1800, 200, 1 / 9), (200, 1800, 1), (2000, 0, 0.1)],
)
def test_the_commoner_outcome_is_thinned_no_further_than_a_gold_set_allows(alike, unlike, probability):
    assert label_queue.offer_probability(alike, unlike) == pytest.approx(probability)


def test_the_newest_week_comes_first_and_then_older_traces(database):
    new, old = store_judged(database, [verdict(True), verdict(True, NOW - 10 * DAY)])
    for expected in new, old:
        assert offers(database) == [(expected.trace_id, 1.0)]
        give(database, expected.trace_id, None, 1.0)
    assert offers(database) == []


def test_only_answers_to_the_queue_can_correct_a_rate(database):
    drawn, picked, unclear = store_judged(database, [verdict(True) for _ in range(3)])
    give(database, drawn.trace_id, True, 0.25)
    give(database, drawn.trace_id, False)
    give(database, picked.trace_id)
    give(database, unclear.trace_id, None, 0.25)
    assert checks(database) == [(drawn, False, 0.25)]
    assert checks(database, since=NOW - 1) == []
    assert offers(database) == [(picked.trace_id, 1.0)]
    with database.read() as connection:
        assert {label.trace_id for label, _ in labels.gold(connection, "task_success")} == {
            drawn.trace_id,
            picked.trace_id,
        }


def test_a_probability_does_not_carry_over_to_another_version(database):
    first = verdict(True)
    store_judged(database, [first])
    store(database, [replace(first, rubric_version="v2")])
    give(database, first.trace_id, True, 0.25)
    give(database, first.trace_id, True, version="v2")
    assert checks(database, "v2") == []
    assert offers(database, version="v2") == [(first.trace_id, 1.0)]


def test_a_labelled_transcript_outlives_expiry_but_not_erasure(database):
    labelled, other = store_judged(database, [verdict(True), verdict(True)])
    give(database, labelled.trace_id)
    with database.write() as connection:
        erasure.expire_transcripts(connection, time.time() + 1, 10)
        assert labels.sample_of(connection, other.trace_id) is None
        assert labels.sample_of(connection, labelled.trace_id).trace.transcript == EXCHANGE
        erasure.erase(connection, [labelled.trace_id])
        assert labels.sample_of(connection, labelled.trace_id) is None
