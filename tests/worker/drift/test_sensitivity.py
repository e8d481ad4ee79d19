from pytest import approx

from judgecore.settings import Settings
from rubrics.config import Config
from tests.support.verdict_history import NOW, spread
from worker.drift.sensitivity import visible_fall, visible_falls
from worker.reporting.rates import rates_in_window
from worker.reporting.window import weeks_ending


def forecast(traces, usd=0.002, **sections):
    settings = Settings(**sections)
    strata = {
        "failed_tools": (0.04 * traces,) * 2,
        "successes": (0.96 * traces, 0.96 * traces * settings.sampling.successes),
    }
    return visible_fall(settings, strata, usd, rubrics=1)


def test_a_small_team_is_told_which_rate_would_help_and_its_price():
    found = forecast(1000)
    better = found.better
    assert better.fall < 0.6 * found.fall
    assert better.extra_usd_per_day == approx(960 * (better.successes - 0.1) * 0.002)
    assert forecast(1000, sampling={"successes": better.successes}).fall == approx(better.fall)
    assert f"`sampling.successes: {better.successes:g}`" in found.summary


def test_more_sampling_is_not_suggested_where_daily_variation_sets_the_limit():
    assert forecast(1_000_000).better is None


def test_a_rate_that_the_cap_would_not_allow_says_so():
    assert "budget.usd_per_day" in forecast(1000, usd=1).summary
    assert "unknown price" in forecast(1000, usd=None).summary


def test_a_trickle_of_traffic_shows_no_fall():
    assert forecast(5).summary.startswith("Too few verdicts")
    assert forecast(0) is None


def test_the_forecast_is_what_the_drift_command_measures(watch):
    watch.store(spread(2800, 0.9, 28, 28, probability=0.1))
    with watch.database.read() as connection:
        week = rates_in_window(connection, *weeks_ending(NOW)[1])
        falls = visible_falls(connection, Config.of(watch.settings), week, NOW)
    assert falls["task_success"].fall == approx(watch.readings()[None].detectable, rel=0.02)
