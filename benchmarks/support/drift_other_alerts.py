"""Runs the decisions behind variant and failure mode alerts on the verdicts that a drift monitor sees.

Versions and modes are given to those verdicts at random, so every alert is false. One rubric is tested with the whole
deployment's allowance, which raises as many false alerts as sharing it among several.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks import mode_alerts
from benchmarks.support.drift_traffic import SEGMENTS, sums_of_one
from benchmarks.variants import cells_of, looks
from judgecore.failure_mode import OTHER_MODE
from judgecore.settings import Settings
from judgestats import variants
from judgestats.drift import PASSED, WEIGHT
from judgestats.estimates import Floats
from worker.alerts.variants import alert_alpha, is_worth_an_alert
from worker.drift.history import TOOL_PASSED, TOOL_WEIGHT
from worker.reporting.variants import FIELDS, VariantComparison

_SETTINGS = Settings()
_RATES = (_SETTINGS.sampling.failed_tools, _SETTINGS.sampling.successes)
_CANARY_SHARE = 0.1
_LOOK_EVERY_HOURS = 3


def verdict_counts(sums: Floats) -> NDArray[np.int64]:
    """Turns sums at the default sampling rates into counts by segment, hour, stratum, and then pass or failure."""
    weight, passed, tool, tool_passed = sums[[WEIGHT, PASSED, TOOL_WEIGHT, TOOL_PASSED], 1 : 1 + len(SEGMENTS)]
    weights = [[tool_passed, tool - tool_passed], [passed - tool_passed, weight - tool - passed + tool_passed]]
    return np.rint(np.moveaxis(weights, (0, 1), (2, 3)) * np.array(_RATES)[:, None]).astype(np.int64)


def variant_alerts(random: Generator, counts: NDArray[np.int64], start: int, end: int) -> int:
    """Each week has a new canary, which is as good as the baseline."""
    fields = FIELDS[: variants.SHIFT + 1]
    amounts = np.array([[sums_of_one(rate, passed, fields) for passed in (True, False)] for rate in _RATES])
    alpha, alerts = alert_alpha(_SETTINGS.drift, 1, 52), 0
    for first in range(start, end - 167, 168):
        week = counts[:, first : first + 168]
        canary = random.binomial(week, _CANARY_SHARE)
        ours, theirs = (np.tensordot(each, amounts) for each in (canary, week - canary))
        pairs = looks(cells_of(ours, theirs), _LOOK_EVERY_HOURS)
        alerts += any(
            is_worth_an_alert(VariantComparison("", difference=variants.difference(own, baseline, alpha)))
            for own, baseline in pairs
            if own.rate < baseline.rate
        )
    return alerts


def failure_mode_alerts(random: Generator, counts: NDArray[np.int64], start: int, end: int) -> int:
    """As in `benchmarks.mode_alerts`, a mode that was in "other" is named every second week, and one is resolved."""
    quiet, watched, alerts = mode_alerts.QUIET_DAYS * 24, mode_alerts.WATCHED_DAYS * 24, 0
    for first in range(start, end - watched + 1, watched):
        passes, failures = np.moveaxis(counts[:, first - quiet : first + watched].sum(axis=0), -1, 0)
        by_mode = random.multinomial(failures, mode_alerts.SHARES).swapaxes(1, 2)
        by_mode[:quiet, OTHER_MODE] += by_mode[:quiet, mode_alerts.YOUNG]
        by_mode[:quiet, mode_alerts.YOUNG] = 0
        alerts += len(mode_alerts.first_alerts(by_mode, passes, mode_alerts.catalogue()))
    return alerts
