"""Our drift check, and two common ones, run over a rubric's simulated hours."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from benchmarks.support.drift_traffic import SEGMENTS, SERIES
from judgecore.alert import Alert
from judgecore.settings.alerts import Drift
from judgecore.tally import EvaluatorVersion
from judgecore.times import HOUR
from judgestats import drift
from judgestats.drift import DAYS, FIELDS, LONG_DAYS, Mask
from judgestats.estimates import Z95, Floats
from worker.drift.detection import new_change, recovered_at, run_drift_tests
from worker.drift.history import History

RUBRICS = 3
_SETTINGS = Drift()
_WATCHED = 1 + len(SEGMENTS)
_HOURS_AT_ONCE = 48
# Every eighth hour is tested first, and the hours around it only if a z is this near to its threshold. In four hours
# the z of a 24-hour window has a standard deviation of 0.6, and thresholds are about 4.
_STRIDE, _NEAR = 8, 0.62


class Monitor:
    """`sums` is the history's columns by series by hour. A time is a number of hours since the first.

    `so_far` has the same shape, and is added to the latest day at each time.
    """

    def __init__(self, sums: Floats, so_far: Floats | None = None) -> None:
        self.sums = sums
        self._hours = np.pad(sums, ((0, 0), (0, 0), (LONG_DAYS * 24, 0)))
        self._so_far = np.zeros_like(sums) if so_far is None else so_far
        total = np.cumsum(self._hours, axis=-1)
        last_day = total[..., 24:] - total[..., :-24]
        self._days = sliding_window_view(last_day, (LONG_DAYS - 1) * 24 + 1, axis=-1)[..., ::-24]

    def history(self, time: int) -> History:
        hours = self._hours[..., : time + LONG_DAYS * 24][..., : -DAYS * 24 - 1 : -1]
        days = self._days[:, :, time - 1, :DAYS].copy()
        days[..., 0] += self._so_far[..., time - 1]
        return History(
            EvaluatorVersion("r", "v", "j"),
            time * HOUR,
            SERIES,
            days,
            lambda one: hours[:, SERIES.index(one)],
            -np.inf,
            earlier_days=self._days[:, 0, time - 1, DAYS:],
        )

    def ours(self, start: int, end: int) -> Iterator[Alert]:
        """Yields each alert as it starts and as it ends. It looks for new ones hourly, and for recoveries daily."""
        known: list[Alert] = []
        for time, nearest in enumerate(self._nearest_to_a_threshold(start, end), start + 1):
            known = [alert for alert in known if (alert.settled_at or np.inf) > (time - LONG_DAYS * 24) * HOUR]
            for place, alert in enumerate(known):
                if time % 24 == 0 and not alert.ending and (at := recovered_at(self.history(time), alert, _SETTINGS)):
                    known[place] = replace(alert, ending="recovered", ended_at=time * HOUR, settled_at=at)
                    yield known[place]
            # Known changes alter what is tested, so then the screen needs more margin.
            is_altered = any((alert.settled_at or np.inf) > (time - DAYS * 24) * HOUR for alert in known)
            worth_a_look = nearest > (0.85 if is_altered else 0.97)
            if worth_a_look and (change := new_change(self.history(time), known, _SETTINGS, RUBRICS)):
                known.insert(0, Alert("", "drift", "", "", time * HOUR, change=change))
                yield known[0]

    def _nearest_to_a_threshold(self, start: int, end: int) -> Floats:
        """Tests many hours at once, for speed, so that only those near a threshold need a full review."""
        hours = np.arange(start, end)
        middles = np.minimum(hours[::_STRIDE] + _STRIDE // 2, end - 1)
        is_near = np.repeat(self._largest_excess(middles) > _NEAR, _STRIDE)[: len(hours)]
        nearest = np.zeros(len(hours))
        nearest[is_near] = self._largest_excess(hours[is_near])
        return nearest

    def _largest_excess(self, hours: NDArray[np.int_]) -> Floats:
        """It allows for no lasting variation, which can only make a z smaller."""
        largest = np.zeros(len(hours))
        for first in range(0, len(hours), _HOURS_AT_ONCE):
            part = hours[first : first + _HOURS_AT_ONCE]
            days = self._days[: len(FIELDS), :_WATCHED, part, :DAYS].swapaxes(1, 2).copy()
            days[..., 0] += self._so_far[: len(FIELDS), :_WATCHED, part].swapaxes(1, 2)
            variation = drift.daily_variance(days, _SETTINGS.daily_variation)
            excess = run_drift_tests(SERIES[:_WATCHED], days, variation, _SETTINGS, RUBRICS).excess
            largest[first : first + _HOURS_AT_ONCE] = np.abs(list(excess.values())).max(axis=(0, 2))
        return largest

    def fixed_line(self, start: int, end: int) -> Mask:
        """By daily check: whether the overall rate is two points or more from the week before's."""
        now, before = self._weeks(start, end)
        return np.abs(drift.rate(now) - drift.rate(before)) >= 0.02

    def z_test(self, start: int, end: int) -> Mask:
        """By daily check: whether the overall rate differs from the week before's at the 5% level."""
        now, before = self._weeks(start, end)
        pooled = drift.rate(now + before)
        error = np.sqrt(pooled * (1 - pooled) * (1 / drift.size(now) + 1 / drift.size(before)))
        return np.abs(drift.rate(now) - drift.rate(before)) > Z95 * error

    def _weeks(self, start: int, end: int) -> tuple[Floats, Floats]:
        days = self._days[:, 0, max(start + 23, 14 * 24 - 1) : end : 24]
        return days[..., :7].sum(axis=-1), days[..., 7:14].sum(axis=-1)


def episodes(firing: Mask) -> int:
    """An alert that fires on several days running counts once."""
    return int((np.diff(firing.astype(int), prepend=0) == 1).sum())
