"""Measures the false alerts and the power of failure mode alerts, on simulated sums and with the real decision.

    python -m benchmarks.mode_alerts [--years 20] [--runs 100]

Traffic follows the time of day. Of the verdicts, 30% have a failed tool call and weigh 1, and the rest weigh 10. About
12% of the traffic fails, in eight modes and "other". Each mode's rate varies by 10% a day, and that variation lasts
(autocorrelation 0.7). Every second week a mode is named whose failures had been in "other" all along, and they are not
sorted again. One resolved mode keeps getting 2% of the failures, as if by mistakes in sorting.
"""

import argparse
import statistics
from functools import lru_cache

import numpy as np

from judgecore.failure_mode import OTHER_MODE, FailureMode
from judgecore.store.failures.sums import ModeSums, TrafficSums
from judgecore.times import DAY, HOUR
from worker.alerts.failure_modes import BUDGET_SHARE, find_alarming_modes
from worker.reporting.mode_counts import ModeCounts

RESOLVED, YOUNG = 7, 8
# These are shares of the failures, for "other" and then for each mode by its id.
SHARES = np.array([0.07, 0.3, 0.2, 0.15, 0.1, 0.06, 0.04, 0.02, 0.06])
WEIGHTS, OF_VERDICTS, FAILURE_RATES = np.array([1, 10]), np.array([0.3, 0.7]), np.array([0.5, 0.1])
QUIET_DAYS, WATCHED_DAYS = 21, 14
START = QUIET_DAYS * DAY


def hourly_counts(rng, verdicts_a_day, shares_before, shares_after):
    """Returns the failures by hour, mode and stratum, and the passes by hour and stratum."""
    days = QUIET_DAYS + WATCHED_DAYS
    noise = [rng.normal(0, 0.1, len(SHARES))]
    for _ in range(days - 1):
        noise.append(0.7 * noise[-1] + rng.normal(0, 0.1 * np.sqrt(1 - 0.7**2), len(SHARES)))
    shares = np.repeat(np.exp(noise) * np.repeat([shares_before, shares_after], [QUIET_DAYS, WATCHED_DAYS], 0), 24, 0)
    verdicts = np.outer(1 + 0.6 * np.sin(np.arange(days * 24) * np.pi / 12), OF_VERDICTS) * verdicts_a_day / 24
    failing = shares[:, :, None] * (verdicts * FAILURE_RATES)[:, None, :]
    return rng.poisson(failing), rng.poisson(np.maximum(verdicts - failing.sum(1), 0))


def first_alerts(failures, passes, catalogue):
    """Tests every hour from `START`, and returns the hours until the first alert of each mode that has one."""
    failed, passed = (np.cumsum(np.concatenate([np.zeros_like(each[:1]), each]), 0) for each in (failures, passes))

    @lru_cache(8)
    def counts(since, until):
        first, last = int(since // HOUR), int(until // HOUR)
        cells = failed[last] - failed[first]
        rows = zip(cells.sum(1).tolist(), (cells @ WEIGHTS).tolist(), (cells @ WEIGHTS**2).tolist(), strict=True)
        by_mode = {mode: ModeSums(count, w, ww, w, ww) for mode, (count, w, ww) in enumerate(rows) if count}
        scored = cells.sum(0) + passed[last] - passed[first]
        traffic = TrafficSums(*map(float, (scored @ WEIGHTS, scored @ WEIGHTS**2, cells.sum(0) @ WEIGHTS)))
        return ModeCounts(by_mode, 1.0, traffic)

    found = {}
    for hour in range(1, WATCHED_DAYS * 24 + 1):
        watched = [mode for mode in catalogue if mode.id not in found]
        found |= {
            mode.id: hour for mode, _ in find_alarming_modes(watched, (), counts, START + hour * HOUR, BUDGET_SHARE)
        }
    return found


def catalogue(named_at=START):
    return [
        FailureMode(RESOLVED, "rubric", "resolved", "", 0, True, "resolved", START - 7 * DAY, None),
        FailureMode(YOUNG, "rubric", "young", "", named_at, False, "open", named_at, None),
    ]


def false_alerts_per_year(verdicts_a_day, years, seed=1):
    rng, unnamed = np.random.default_rng(seed), SHARES.copy()
    unnamed[[OTHER_MODE, YOUNG]] = SHARES[OTHER_MODE] + SHARES[YOUNG], 0
    rounds = round(years * 365 / WATCHED_DAYS)
    found = (first_alerts(*hourly_counts(rng, verdicts_a_day, unnamed, SHARES), catalogue()) for _ in range(rounds))
    return sum(map(len, found)) / (rounds * WATCHED_DAYS / 365)


def hours_to_alert(verdicts_a_day, mode_id, added, runs, seed=1):
    """From `START`, the mode adds this share to the failures. Returns the hours until each alert within a week."""
    rng, before = np.random.default_rng(seed), SHARES.copy()
    before[YOUNG] = 0
    after = before.copy()
    after[mode_id] += added
    found = (first_alerts(*hourly_counts(rng, verdicts_a_day, before, after), catalogue()) for _ in range(runs))
    return [each[mode_id] for each in found if each.get(mode_id, np.inf) <= 7 * 24]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--years", type=float, default=20)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    for volume in (200, 1000, 10_000):
        print(f"{volume:,} verdicts a day: {false_alerts_per_year(volume, options.years):.2f} false alerts a year")
        for name, mode_id in (("A new mode", YOUNG), ("A resolved mode", RESOLVED)):
            for added in (0.1, 0.3):
                hours = hours_to_alert(volume, mode_id, added, options.runs)
                median = f", after a median of {statistics.median(hours):.0f} hours" if hours else ""
                print(f"  {name} adds {added:.0%} to the failures: {len(hours) / options.runs:.0%} alerted{median}")


if __name__ == "__main__":
    main()
