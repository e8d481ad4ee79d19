"""Finds the segment values in whose traffic a change lies, by which an alert is routed to its sinks."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from sqlalchemy import Connection

from judgecore.alert import RateChange
from judgecore.settings.alerts import Drift
from judgecore.store.verdicts import verdicts
from judgecore.tally import OVERALL, Series, series_named, values_by_name
from judgestats import drift
from judgestats.drift import TESTS, WEIGHT
from worker.drift.detection import is_tested
from worker.drift.history import History

# A value whose own rate moved by this z-score is affected, whatever the others did.
_CLEAR_Z = 3
_MOST_VERDICTS = 500
# A changed segment lies in each other value that has this share of its failures.
_SHARE_OF_FAILURES = 0.1


def affected_segments(
    connection: Connection, history: History, change: RateChange, settings: Drift
) -> dict[str, tuple[str, ...]]:
    found = {series_named(culprit.name) for culprit in change.culprits}
    if change.segment:
        found.update(_sharing_failures(connection, history.evaluator_version.rubric, change))
    else:
        found.update(_that_moved(history, change, settings))
    return values_by_name(filter(is_tested, found))


def _sharing_failures(connection: Connection, rubric: str, change: RateChange) -> Iterator[Series]:
    """A small segment's change does not show in its service's rate, so its verdicts say where it belongs."""
    yield (series := series_named(change.segment))
    # A rise took failures away, so those from before it count too.
    since = change.began_at if change.size < 0 else change.baseline[0]
    wanted = verdicts.Filter(rubric=rubric, label="fail", segments=dict([series]), since=since)
    failures = list(verdicts.find(connection, wanted, _MOST_VERDICTS))
    counts = Counter(each for verdict in failures for each in verdict.segments.items())
    yield from (each for each, count in counts.items() if count >= _SHARE_OF_FAILURES * len(failures))


def _that_moved(history: History, change: RateChange, settings: Drift) -> Iterator[Series]:
    """Yields the values that clearly moved. If the rest moved too, taken together, it adds each of those that did."""
    baseline = history.days_within(*change.baseline)
    current, direction = TESTS[change.test].current, np.sign(change.size)
    variation = drift.daily_variance(history.days, settings.daily_variation)
    result = drift.compare(history.days, current, baseline, variation)
    before, now = history.days @ baseline, history.days @ current
    # A value that is new has no rate of its own to compare with.
    previous = np.where(before[WEIGHT] > 0, result.previous, result.previous[0])
    moves = (result.current - previous) * direction * (now[WEIGHT] > 0)
    for name in {series[0] for series in history.series} - {OVERALL[0]}:
        values = [index for index, series in enumerate(history.series) if series[0] == name]
        clear = [index for index in values if result.z[index] * direction > _CLEAR_Z]
        rest = [index for index in values if index not in clear]
        is_widespread = not clear or moves[rest] @ now[WEIGHT, rest] > abs(change.size) / 3 * now[WEIGHT, rest].sum()
        yield from (history.series[index] for index in values if index in clear or (is_widespread and moves[index] > 0))
