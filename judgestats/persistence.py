"""Tests whether a pass rate's day-to-day variation lasts for several days, as in a first-order autoregression."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from judgestats.estimates import Floats

# The correlation between neighbouring days that is tested for, and then allowed for.
_CORRELATION = 0.7
# Each period of this many days has its own level, and the latest a slope, so a gradual change is no variation.
_PERIOD_DAYS = 63
_TINY = 1e-9


@cache
def correlations(days: int) -> Floats:
    """The matrix of correlations between different days, with zeros on its diagonal."""
    ages = np.arange(days)
    return np.asarray(_CORRELATION ** np.abs(ages[:, None] - ages) - np.eye(days))


def persistence_z(rates: Floats, sampling: Floats, floor: Floats, steps: Sequence[float] = ()) -> Floats:
    """Returns the score test's z for each series. Days are on the last axis, the latest first.

    `sampling` is each day's sampling variance, which is infinite for a day to ignore, and `floor` the least variance of
    its true rate. `steps` are the ages, in days, at which the rate is known to have changed.
    """
    precision = 1 / (sampling + floor[..., None])
    residuals = _residuals(rates, precision, steps)
    # An incident that was not alerted on must not decide the test.
    scores = np.clip(residuals * np.sqrt(precision), -6, 6) * np.sqrt(precision)
    total = precision.sum(axis=-1) + _TINY
    scale = np.vecdot(scores, scores) / total + _TINY
    matrix = correlations(rates.shape[-1])
    # Neighbouring 24-hour windows share a calendar day, and so on average a quarter of their variance.
    variation = np.maximum(floor + (scale - 1) * total / (np.vecdot(precision, precision) + _TINY), 0)
    shared = 2 * _CORRELATION * variation / 4 * np.vecdot(precision[..., 1:], precision[..., :-1])
    error = scale * np.sqrt(2 * np.vecdot(precision @ matrix**2, precision)) + _TINY
    return np.asarray((np.vecdot(scores @ matrix, scores) - shared) / error)


def _residuals(rates: Floats, precision: Floats, steps: Sequence[float]) -> Floats:
    """What weighted least squares leaves, after the weekdays, the periods, the slope and the known steps."""
    ages = np.arange(rates.shape[-1])
    periods = [ages // _PERIOD_DAYS == number for number in range(ages[-1] // _PERIOD_DAYS + 1)]
    weekdays, slope = (ages % 7 == day for day in range(7)), periods[0] * ages / _PERIOD_DAYS
    design = np.array([*weekdays, *periods, slope, *(ages < step for step in steps)])
    weighted = design * precision[..., None, :]
    # The ridge keeps the fit defined where a period or a weekday has no days.
    fit = np.linalg.solve(weighted @ design.T + 1e-3 * np.eye(len(design)), weighted @ rates[..., None])
    return np.asarray(rates - fit[..., 0] @ design)
