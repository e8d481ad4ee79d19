"""The weighted figures that `report`, the console and the metrics share.

A window takes in every hour that it touches, by the traces' own time.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from judgecore.store import labels, rollups, traffic_windows
from judgecore.store.rollups import Extent
from judgecore.tally import OVERALL, Instrument, Series, Tally, cascade_judgment, instrument_of, series_named, series_of
from judgecore.times import DAY, HOUR
from judgestats.estimates import Interval
from worker import levels

_USUAL_DAYS = 28


@dataclass(frozen=True, slots=True)
class Figure:
    """`pass_rate` and `mean_score` are the fixed cascade's. A level is None where there is no data for it.

    `judged` counts the verdicts behind them, and `left_out` those of other rubric versions or judges.
    """

    instrument: Instrument
    segment: str | None
    pass_rate: Interval | None
    mean_score: Interval | None
    first_tier: Interval | None
    audited: Interval | None
    labelled: Interval | None
    judged: int
    unscored: int
    pending: int
    traffic: int
    left_out: int

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        value, low, high = self.pass_rate or (None, None, None)
        others = {name: getattr(self, name) for name in ("mean_score", "first_tier", "audited", "labelled")}
        return {
            **self.instrument._asdict(),
            "segment": self.segment,
            "instrument": "cascade",
            "pass_rate": value,
            "low": low,
            "high": high,
            **{name: getattr(self, name) for name in ("judged", "unscored", "pending", "traffic", "left_out")},
            **{name: level and level._asdict() for name, level in others.items()},
        }


@dataclass(frozen=True, slots=True)
class Day:
    start: int
    pass_rate: Interval | None
    first_tier: Interval | None
    judged: int


def window_figures(
    connection: Connection, since: float | None = None, until: float | None = None, by: str | None = None
) -> list[Figure]:
    """A figure for each rubric, or with `by` for each rubric and value, from its latest instrument in the window."""
    dimension = by or OVERALL[0]
    traffic = traffic_windows.judgeable(connection, dimension, since, until)
    figures = []
    for latest, *earlier in rollups.extents(connection, since, until).values():
        usual = _usual(connection, latest.instrument, latest.last_hour + HOUR)
        checks = _checks(connection, latest)
        by_value = rollups.totals(connection, latest.instrument, dimension, since, until)
        for value, sums in sorted(by_value.items(), key=lambda item: (-item[1].all_w, item[0])):
            rate = levels.pass_rate(sums, usual)
            figure = Figure(
                latest.instrument,
                value if by else None,
                rate,
                levels.mean_score(sums, usual),
                levels.first_tier(sums),
                levels.audited(sums, rate),
                levels.labelled(checks[dimension, value], rate),
                judged=round(sums.scored),
                unscored=round(sums.unscored),
                pending=round(sums.pending),
                traffic=traffic[value],
                left_out=sum(extent.verdicts for extent in earlier),
            )
            if sums.verdicts:
                figures.append(figure)
    return figures


def daily_trend(
    connection: Connection, instrument: Instrument, since: float, until: float, segment: str | None = None
) -> list[Day]:
    """Each UTC day with verdicts, oldest first. `segment` is written as in an alert: `feature=search`."""
    dimension, value = series_named(segment)
    start, end = int(since // DAY) * DAY, rollups.hour_of(until) + HOUR
    usual = _usual(connection, instrument, end)
    rows = rollups.steps(connection, instrument, [dimension], start, end, DAY, value=value)
    return [
        Day(start + step * DAY, levels.pass_rate(sums, usual), levels.first_tier(sums), round(sums.scored))
        for step, sums in sorted((row[2], Tally._make(row[3:])) for row in rows)
    ]


def _usual(connection: Connection, instrument: Instrument, until: int) -> Tally:
    return rollups.overall(connection, instrument, until - _USUAL_DAYS * DAY, until)


def _checks(connection: Connection, extent: Extent) -> dict[Series, list[levels.Check]]:
    rubric, version, _ = extent.instrument
    checks = defaultdict(list)
    window = extent.first_hour, extent.last_hour + HOUR
    for verdict, passed, offer_probability in labels.beside_verdicts(connection, rubric, version, *window):
        if instrument_of(verdict) == extent.instrument and (judged := cascade_judgment(verdict).passed) is not None:
            check = levels.Check(1 / (verdict.sampling_probability * offer_probability), passed - judged)
            for series in series_of(verdict):
                checks[series].append(check)
    return checks
