"""The pass rate from stored verdicts, corrected by the strong tier's reviews."""

from dataclasses import replace

from pytest import approx

from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import EvaluatorVersion, Tally, tally
from judgecore.verdict import Escalation, Judgment
from tests.support.verdict_history import judgment, store, verdict
from worker.judging.corrections import corrections, expected_pass
from worker.reporting.rate_estimates import (
    LabelComparison,
    confident_overturned,
    mean_score,
    overturned,
    pass_rate,
    with_labels,
)


def group(count, passed, review_probability, overturned_share, **fields):
    """Exactly the expected number of them are reviewed, and the given share of those is overturned."""
    reviews = round(count * review_probability)
    new = [verdict(passed, review_probability=review_probability, **fields) for _ in range(count)]
    strong = [judgment(passed != (n < reviews * overturned_share), "strong") for n in range(reviews)]
    return [
        *(replace(new[n], escalation=Escalation.AUDIT, strong=each) for n, each in enumerate(strong)),
        *new[reviews:],
    ]


def summed(*groups):
    return Tally._make(map(sum, zip(*(tally(each) for some in groups for each in some), strict=True)))


def width(interval):
    return interval.high - interval.low


def test_each_review_counts_by_its_own_probability_through_the_store(database):
    finished = [
        *group(400, True, 0.5, 0.5),
        *group(400, True, 0.05, 0.1, probability=0.5),
        *group(200, False, 0.1, 0.25),
    ]
    store(database, [replace(each, strong=None) for each in finished])
    with database.write() as connection:
        verdicts.save(connection, finished)
        sums = rollups.overall(connection, EvaluatorVersion("task_success", "v1", "j1"), None, None)
    rate, shares = pass_rate(sums), overturned(sums)
    assert rate.value == approx((400 * 0.5 + 800 * 0.9 + 200 * 0.25) / 1400)
    assert mean_score(sums).value == approx(rate.value)
    assert (shares.passes.value, shares.fails.value) == approx((280 / 1200, 0.25))
    assert confident_overturned(sums).value == approx((200 * 0.5 + 760 * 0.1 + 180 * 0.25) / 1140, abs=0.005)


def test_the_rate_is_the_weighted_mean_of_what_each_verdict_counts_as():
    doubt = {"escalation": Escalation.LOW_CONFIDENCE, "review_probability": 1}
    window = [
        *group(40, True, 0.1, 0.25, probability=0.1),
        *group(20, False, 0.1, 0.5),
        verdict(True, escalation=Escalation.AUDIT, review_probability=0.1),
        verdict(True, escalation=Escalation.AUDIT, review_probability=0.1, strong=judgment(None, "strong")),
        verdict(False, **doubt),
        verdict(False, strong=judgment(True, "strong"), **doubt),
        verdict(None, review_probability=0),
        verdict(False, first=judgment(False, "code"), review_probability=0),
        verdict(True, escalation=Escalation.AUDIT, strong=judgment(False, "strong")),
        verdict(True),
    ]
    sums, usual = summed(window), summed(window, group(2000, True, 0.1, 0.4))
    counted = [(1 / each.sampling_probability, expected_pass(each, corrections(sums, usual))) for each in window]
    counted = [(weight, value) for weight, value in counted if value is not None]
    assert len(counted) == len(window) - 1
    mean = sum(weight * value for weight, value in counted) / sum(weight for weight, _ in counted)
    assert pass_rate(sums, usual).value == approx(mean)


def test_one_review_does_not_make_a_day_jump_and_many_reviews_borrow_nothing():
    past = group(4000, True, 0.05, 0.2)
    days = [group(100, True, 0.05, share) for share in (0.2, 0.4)]
    usual, one_more = (pass_rate(summed(day), summed(day, past)).value for day in days)
    assert usual == approx(0.8) and 0 < usual - one_more < 0.035
    busy = group(2000, True, 0.05, 0.6)
    assert pass_rate(summed(busy), summed(busy, past)).value == approx(0.4)


def test_an_outage_borrows_the_correction_and_trusts_it_less_if_the_traffic_changed():
    past = group(4000, True, 0.1, 0.2) + group(1000, False, 0.1, 0)

    def in_outage(passes, fails):
        day = [replace(each, strong=None) for each in group(passes, True, 0.1, 0) + group(fails, False, 0.1, 0)]
        return pass_rate(summed(day), summed(day, past, past, past))

    usual, changed = in_outage(800, 200), in_outage(500, 500)
    assert (usual.value, changed.value) == approx((0.64, 0.4))
    assert width(changed) > 1.5 * width(usual)


def test_reviews_that_have_never_been_answered_leave_the_rate_unknown():
    rate = pass_rate(summed([replace(each, strong=None) for each in group(500, True, 0.1, 0)]))
    assert (rate.value, rate.low) == (1, 0)


def test_the_mean_score_follows_scores_that_the_strong_tier_lowers_without_failing_them():
    lower = Judgment("strong", score=0.75, passed=True)
    sums = summed([replace(each, strong=each.strong and lower) for each in group(1000, True, 0.1, 0)])
    assert (pass_rate(sums).value, mean_score(sums).value) == approx((1, 0.75))


def test_labels_move_the_rate_only_once_they_help():
    rate = pass_rate(summed(group(4000, True, 0.5, 0.2)))

    def labels(count, shift):
        return [LabelComparison(1, (-1, 1, 0, 0, 0)[n % 5] if n % 10 else shift) for n in range(count)]

    assert with_labels([LabelComparison(1, -1)] * 49, rate) == rate
    assert with_labels(labels(100, 0), rate) == rate
    moved = with_labels(labels(1000, 0), rate)
    assert moved.value == approx(rate.value + 0.1) and width(moved) > width(rate)
