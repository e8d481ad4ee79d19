"""The quick form of benchmarks/drift.py. With so few runs the bounds are looser than the targets held there."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

from benchmarks import drift
from benchmarks.support.drift_traffic import in_bulk, one_by_one, steady
from judgecore.tally import Tally


def test_the_bulk_simulation_agrees_with_sending_every_trace_through_the_real_code():
    traffic = steady(np.random.default_rng(0), 50_000, 2)
    traffic.strong_tier_out[:12] = True
    slow, fast = (engine(np.random.default_rng(1), traffic, Tally._fields) for engine in (one_by_one, in_bulk))
    slow_sums, fast_sums = (Tally._make(each.sums[:, 0].sum(axis=-1)) for each in (slow, fast))
    # About three standard errors each.
    tolerances = {"verdicts": 0.04, "first_pass_w": 0.05, "pass_w": 0.05, "tool_w": 0.07}
    for name, tolerance in (tolerances | {"pending": 0.16, "doubt_done_w": 0.15, "passes_checked_w": 0.22}).items():
        assert getattr(slow_sums, name) == approx(getattr(fast_sums, name), rel=tolerance), name
    assert slow.strong_truth.mean() == approx(fast.strong_truth.mean(), abs=0.005)


def test_steady_traffic_raises_few_alerts_where_a_line_or_a_z_test_raises_dozens():
    ours, fixed_line, z_test = drift.false_alert_rates(1000, deployments=1)
    assert ours <= 2 and fixed_line > 30 and z_test > 5


def test_a_changing_sampling_rate_raises_no_more():
    assert drift.false_alert_rates(10_000, deployments=1, days=120, event=drift.changing_sampling)[0] < 4


@pytest.mark.parametrize(
    ("event", "hours", "at_least"),
    [
        (partial(drift.fall, points=5), 168, 0.95),
        (partial(drift.fall, points=3), 168, 0.6),
        (partial(drift.fall, points=10), 24, 0.85),
        (partial(drift.fall, points=20, segment=6), 168, 0.9),
    ],
)
def test_falls_are_caught(event, hours, at_least):
    assert drift.detection_rates(event, hours, runs=20)[0] >= at_least


@pytest.mark.parametrize("cause", drift.CAUSES)
def test_the_right_cause_is_named(cause):
    assert drift.right_cause_rate(cause, runs=20) >= 0.85


def test_a_script_raises_alerts_only_if_its_bursts_are_counted():
    script = partial(drift.SCRIPT, any_day=True, segment=9)
    counted, left_out = (
        drift.false_alert_rates(10_000, deployments=1, days=28, callers=script, has_rule=has_rule)[0]
        for has_rule in (False, True)
    )
    assert counted > 20 and left_out == 0


def test_noise_that_lasts_for_days_raises_few_alerts_of_any_kind():
    assert drift.false_alert_rates(100_000, deployments=1, days=180, lasting=0.7)[0] < 3
    assert drift.false_alerts_by_kind(1, 0.7, None, days=14).sum() == 0


def test_the_range_holds_the_start_of_a_segments_fall():
    error, width, held = drift.onset_errors(partial(drift.fall, points=60, segment=6), runs=20)
    assert error <= 3 and width <= 24 and held >= 0.85
