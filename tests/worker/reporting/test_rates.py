import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from pytest import approx

from judgecore.store.calibration import labels
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import EvaluatorVersion
from judgecore.trace import Sample, Trace, Transcript
from judgecore.verdict import Escalation
from tests.support.verdict_history import DAY, NOW, judgment, spread, store, verdict
from worker.reporting.rates import daily_trend, rates_in_window

INSTRUMENT = EvaluatorVersion("task_success", "v1", "j1")


def figures(database, **options):
    with database.read() as connection:
        return rates_in_window(connection, **options)


def save(database, new):
    with database.write() as connection:
        return verdicts.save(connection, new)


def sums(database):
    with database.read() as connection:
        return rollups.totals(connection, INSTRUMENT, "", None, None)[""]


def width(interval):
    return interval.high - interval.low


def test_verdicts_are_weighted_by_their_sampling_probability(database):
    store(database, spread(400, 0.45, 7, failed_tools=("search",)), spread(960, 0.9, 7, probability=0.1))
    [figure] = figures(database)
    assert figure.pass_rate.value == approx(0.04 * 0.45 + 0.96 * 0.9)
    assert (figure.judged, figure.traffic, figure.segment) == (1360, 10_000, None)
    by_stratum = [(each.segment, each.pass_rate.value, each.traffic) for each in figures(database, by="stratum")]
    assert by_stratum == [("successes", approx(0.9), 9600), ("failed_tools", approx(0.45), 400)]


def test_a_window_and_a_segment_take_only_their_own_verdicts(database):
    search, chat = {"feature": "search"}, {"feature": "chat"}
    store(database, spread(70, 0.1, 14, segments=search), spread(70, 0.8, 7, segments=search))
    store(database, spread(20, 0.5, 7, segments=chat), spread(10, 1, 7))
    found = figures(database, since=NOW - 7 * DAY, by="feature")
    assert [(each.segment, each.pass_rate.value, each.traffic) for each in found] == [
        ("search", approx(0.8), 70),
        ("chat", approx(0.5), 20),
    ]
    with database.read() as connection:
        trend = daily_trend(connection, INSTRUMENT, NOW - 14 * DAY, NOW, "feature=search")
    assert sum(day.judged for day in trend) == 140
    assert (trend[2].pass_rate.value, trend[-3].pass_rate.value) == approx((0.1, 0.8))


def test_unscored_verdicts_are_counted_beside_the_rate(database):
    store(database, spread(10, 0.8, 1, 1), [verdict(None) for _ in range(5)])
    [figure] = figures(database)
    assert (figure.pass_rate.value, figure.judged, figure.unscored) == (approx(0.8), 10, 5)


def test_versions_and_judges_are_never_mixed(database):
    store(database, spread(50, 1, 14), spread(30, 1, 7, 1, rubric_version="v2"))
    store(database, spread(20, 0.5, 3, 1, rubric_version="v2", judge_version="j2"))
    [figure] = figures(database)
    assert (figure.evaluator_version[1:], figure.pass_rate.value, figure.left_out) == (("v2", "j2"), 0.5, 80)


def test_every_strong_verdict_changes_the_pass_rate(database):
    reasons = [Escalation.LOW_CONFIDENCE, Escalation.BOTTOM_SHARE, Escalation.AUDIT]
    overturned = {"strong": judgment(True, "strong"), "review_probability": 1}
    store(database, [verdict(False, escalation=reason, **overturned) for reason in reasons])
    store(database, [verdict(False, review_probability=0)])
    [figure] = figures(database)
    assert (figure.pass_rate.value, figure.cheap_tier.value) == (0.75, 0)


def test_an_outage_of_the_strong_tier_does_not_move_the_pass_rate(database):
    def day(days_ago, finished):
        doubted = spread(20, 0, days_ago, 1, escalation=Escalation.LOW_CONFIDENCE)
        if finished:
            doubted = [replace(each, strong=judgment(n % 4 == 0, "strong")) for n, each in enumerate(doubted)]
        return [*spread(80, 1, days_ago, 1), *doubted]

    store(database, day(3, finished=True), day(1, finished=False))
    [before], [during] = figures(database, until=NOW - DAY), figures(database, since=NOW - DAY)
    assert (before.pass_rate.value, during.pass_rate.value, during.pending) == (approx(0.85), approx(0.85), 20)


def test_the_audit_and_the_bottom_share_correct_the_rate(database):
    audits = [verdict(True, escalation=Escalation.AUDIT, strong=judgment(n % 5 > 0, "strong")) for n in range(50)]
    bottom = [verdict(False, escalation=Escalation.BOTTOM_SHARE, strong=judgment(n < 50, "strong")) for n in range(100)]
    store(database, audits, bottom, spread(850, 1, 1, 1))
    [figure] = figures(database)
    assert (figure.pass_rate.value, figure.audited.value) == approx([0.9 * 0.8 + 0.1 * 0.5] * 2)
    assert width(figure.audited) > 3 * width(figure.cheap_tier)


def test_labels_correct_the_rate_by_the_chance_that_each_was_offered(database):
    passes, failures = spread(900, 1, 1, 1), spread(100, 0, 1, 1)
    store(database, passes, failures)
    assert figures(database)[0].labelled is None
    answers = [(each, n % 10 > 0, 1 / 9) for n, each in enumerate(passes[:50])]
    answers += [(each, n % 2 > 0, 1.0) for n, each in enumerate(failures[:50])]
    with database.write() as connection:
        for each, passed, offered in answers:
            label = labels.Label(each.trace_id, each.rubric, "v1", "x", float(passed), passed, "", NOW, offered)
            labels.save(connection, label, Sample(Trace(each.trace_id, 1, each.span, Transcript()), NOW, "s", 1))
    assert figures(database)[0].labelled.value == approx(0.9 * 0.9 + 0.1 * 0.5)


def test_traces_of_one_conversation_widen_the_interval_only_if_they_agree(database):
    def conversations(rubric, outcome):
        turns = [(number, turn) for number in range(200) for turn in range(5)]
        random.Random(1).shuffle(turns)
        new = [verdict(outcome(*turn), rubric=rubric, conversation_id=str(turn[0])) for turn in turns]
        for start in range(0, 1000, 100):
            save(database, new[start : start + 100])

    conversations("agree", lambda number, turn: number % 5 > 0)
    conversations("differ", lambda number, turn: turn > 0)
    save(database, spread(200, 0.8, 1, 1, rubric="few") + spread(1000, 0.8, 1, 1, rubric="many"))
    agree, differ, few, many = (width(figure.pass_rate) for figure in figures(database))
    assert (agree, differ) == approx((few, many), rel=0.03)


def test_a_verdict_counts_once_however_often_it_is_saved(database):
    pending = verdict(False, escalation=Escalation.LOW_CONFIDENCE, conversation_id="c")
    finished = replace(pending, strong=judgment(True, "strong"))
    assert save(database, [pending, pending]) == [pending]
    save(database, [pending])
    assert save(database, [finished, pending]) == [finished]
    assert save(database, [finished]) == save(database, [pending]) == []
    [figure] = figures(database)
    assert (figure.judged, figure.pending, figure.pass_rate.value, sums(database).pair_ww) == (1, 0, 1, 0)


def test_withdrawn_verdicts_leave_the_sums_as_if_they_had_never_come(database):
    store(database, [verdict(n > 0, probability=0.3, conversation_id="c") for n in range(3)])
    before = sums(database)
    late = store(database, [verdict(n > 0, probability=0.1, conversation_id="c") for n in range(2)])
    with database.write() as connection:
        gone = verdicts.withdraw(connection, verdicts.Filter(trace_ids=[each.trace_id for each in late]))
    assert sorted(each.trace_id for each in gone) == [each.trace_id for each in late]
    assert sums(database) == approx(before, abs=1e-9)


@pytest.mark.parametrize("database_kind", ["postgresql"], indirect=True)
def test_workers_saving_the_same_verdicts_at_once_neither_deadlock_nor_count_twice(database):
    pending = [
        verdict(True, NOW - n * 900, escalation=Escalation.AUDIT, segments={"feature": str(n % 7)}, conversation_id="c")
        for n in range(120)
    ]
    finished = [replace(each, strong=judgment(True, "strong")) for each in pending]

    def work(seed):
        mine = random.Random(seed).sample(pending + finished, 240)
        for start in range(0, 240, 20):
            save(database, mine[start : start + 20])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    total = sums(database)
    assert (total.verdicts, total.pending, total.audit_w) == (120, 0, 120)
