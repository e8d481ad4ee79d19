"""The weighted figures that `report`, the console and the metrics share.

A window takes in every hour that it touches, by the traces' own time.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from judgecore.store.calibration import labels
from judgecore.store.ingest import traffic_windows
from judgecore.store.verdicts import rollups, unjudged
from judgecore.store.verdicts.rollups import Extent
from judgecore.store.verdicts.unjudged import Unjudged
from judgecore.tally import (
    OVERALL,
    EvaluatorVersion,
    Series,
    Tally,
    cascade_judgment,
    evaluator_version_of,
    series_named,
    series_of,
)
from judgecore.times import DAY, HOUR
from judgestats.estimates import Interval, with_unknown_share
from worker.reporting import rate_estimates

_USUAL_DAYS = 28
# A rate from this many verdicts is good to about five points.
ENOUGH_VERDICTS = 200


@dataclass(frozen=True, slots=True)
class RateEstimate:
    """`pass_rate` and `mean_score` are the fixed cascade's. A level is None where there is no data for it.

    `judged` counts the verdicts behind them, and `left_out` those of other rubric versions or judges. `waiting`
    counts sampled traces that have no score yet, which stand for `waiting_share` of the traffic; every interval allows
    for them. `previous` is an earlier version's or judge's figure, for as long as this one has too few verdicts.
    """

    instrument: EvaluatorVersion
    segment: str | None
    pass_rate: Interval | None
    mean_score: Interval | None
    first_tier: Interval | None
    audited: Interval | None
    labelled: Interval | None
    judged: int
    unscored: int
    pending: int
    waiting: int
    waiting_share: float
    traffic: int
    left_out: int
    previous: "RateEstimate | None" = None

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        value, low, high = self.pass_rate or (None, None, None)
        others = {name: getattr(self, name) for name in ("mean_score", "first_tier", "audited", "labelled")}
        return {
            **{name: part or None for name, part in self.instrument._asdict().items()},
            "segment": self.segment,
            "instrument": "cascade",
            "pass_rate": value,
            "low": low,
            "high": high,
            **{name: getattr(self, name) for name in ("judged", "unscored", "pending", "traffic", "left_out")},
            "waiting": self.waiting,
            "waiting_share": self.waiting_share,
            "previous": self.previous and self.previous.record(),
            **{name: level and level._asdict() for name, level in others.items()},
        }


@dataclass(frozen=True, slots=True)
class DailyRate:
    start: int
    pass_rate: Interval | None
    judged: int
    waiting: int


def window_figures(
    connection: Connection, since: float | None = None, until: float | None = None, by: str | None = None
) -> list[RateEstimate]:
    """A figure for each rubric, or with `by` for each rubric and value, from its latest instrument in the window."""
    dimension = by or OVERALL[0]
    backlog = unjudged.by_hour(connection, since, until)
    traffic = traffic_windows.judgeable(connection, dimension, since, until)
    # A rubric of which every trace is waiting has a figure too, which names no version.
    extents = {each.rubric: [Extent(EvaluatorVersion(each.rubric, "", ""), 0, 0, 0)] for each in backlog}
    extents |= rollups.extents(connection, since, until)

    def of_extent(
        extent: Extent, waiting: Mapping[str, Unjudged], also: Collection[str] = ()
    ) -> dict[str, RateEstimate]:
        usual = _usual(connection, extent.instrument, extent.last_hour + HOUR)
        checks = _checks(connection, extent)
        totals = rollups.totals(connection, extent.instrument, dimension, since, until)
        by_value = dict.fromkeys([*waiting, *also], Tally()) | {
            key: sums for key, sums in totals.items() if sums.verdicts
        }
        figures = {}
        for value, sums in sorted(by_value.items(), key=lambda item: (-item[1].all_w, item[0])):
            rate, unknown = rate_estimates.pass_rate(sums, usual), waiting.get(value, Unjudged())
            whole = partial(_of_all_traffic, sums, unknown)
            figures[value] = RateEstimate(
                extent.instrument,
                value if by else None,
                whole(rate),
                whole(rate_estimates.mean_score(sums, usual)),
                whole(rate_estimates.first_tier(sums)),
                whole(rate_estimates.audited(sums, rate)),
                whole(rate_estimates.labelled(checks[dimension, value], rate)),
                judged=round(sums.scored),
                unscored=round(sums.unscored),
                pending=round(sums.pending),
                waiting=unknown.traces,
                waiting_share=_share(sums, unknown),
                traffic=traffic[value],
                left_out=sum(other.verdicts for other in extents[extent.instrument.rubric] if other != extent),
            )
        return figures

    figures = []
    for _, (latest, *earlier) in sorted(extents.items()):
        waiting: dict[str, Unjudged] = defaultdict(Unjudged)
        for (name, value), _, more in unjudged.for_instrument(backlog, latest.instrument):
            if name == dimension:
                waiting[value] = waiting[value].plus(more)
        # The latest of the earlier instruments that have enough verdicts, or else the one with the most.
        best = max([latest, *earlier], key=lambda extent: min(extent.verdicts, ENOUGH_VERDICTS))
        previous = {} if best is latest else of_extent(best, {})
        current = of_extent(latest, waiting, also=previous)
        figures += [replace(figure, previous=previous.get(value)) for value, figure in current.items()]
    return figures


def daily_trend(
    connection: Connection,
    instrument: EvaluatorVersion,
    since: float,
    until: float,
    segment: str | None = None,
    first_tier: bool = False,
) -> list[DailyRate]:
    """Each UTC day with verdicts, oldest first. `segment` is written as in an alert: `feature=search`.

    With `first_tier` the rates are the first tier's, whichever strong judge stood behind it.
    """
    dimension, value = series_named(segment)
    start, end = int(since // DAY) * DAY, rollups.hour_of(until) + HOUR
    waiting: dict[int, Unjudged] = defaultdict(Unjudged)
    backlog = unjudged.by_hour(connection, start, end, instrument.rubric)
    for series, hour, more in unjudged.for_instrument(backlog, instrument):
        if series == (dimension, value):
            waiting[(hour - start) // DAY] = waiting[(hour - start) // DAY].plus(more)
    usual = _usual(connection, instrument, end)
    instruments = rollups.sharing_first_tier(connection, instrument) if first_tier else [instrument]
    rows = rollups.steps(connection, instruments, [dimension], start, end, DAY, value=value)
    days = []
    for step, sums in sorted((row[2], Tally._make(row[3:])) for row in rows):
        rate = rate_estimates.first_tier(sums) if first_tier else rate_estimates.pass_rate(sums, usual)
        whole = _of_all_traffic(sums, waiting[step], rate)
        days.append(DailyRate(start + step * DAY, whole, round(sums.scored), waiting[step].traces))
    return days


def _of_all_traffic(sums: Tally, waiting: Unjudged, judged: Interval | None) -> Interval | None:
    """What waits is no random part of the sample, so nothing is assumed about how it will be judged."""
    return judged and with_unknown_share(judged, _share(sums, waiting))


def _share(sums: Tally, waiting: Unjudged) -> float:
    return waiting.weight and waiting.weight / (waiting.weight + max(sums.scored_w, 0))


def _usual(connection: Connection, instrument: EvaluatorVersion, until: int) -> Tally:
    return rollups.overall(connection, instrument, until - _USUAL_DAYS * DAY, until)


def _checks(connection: Connection, extent: Extent) -> dict[Series, list[rate_estimates.SecondOpinion]]:
    rubric, version, _ = extent.instrument
    checks = defaultdict(list)
    window = extent.first_hour, extent.last_hour + HOUR
    for verdict, passed, offer_probability in labels.beside_verdicts(connection, rubric, version, *window):
        if (
            evaluator_version_of(verdict) == extent.instrument
            and (judged := cascade_judgment(verdict).passed) is not None
        ):
            check = rate_estimates.SecondOpinion(
                1 / (verdict.sampling_probability * offer_probability), passed - judged
            )
            for series in series_of(verdict):
                checks[series].append(check)
    return checks
