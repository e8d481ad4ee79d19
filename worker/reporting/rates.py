"""Reads the weighted pass rates that `report`, the console and the metrics all show.

A window includes every hour that it overlaps, going by when the traces began.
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
# A rate from this many verdicts has a margin of error of about five percentage points.
ENOUGH_VERDICTS = 200


@dataclass(frozen=True, slots=True)
class RateEstimate:
    """The rates of one rubric or segment, each None without enough data. `rate_estimates` defines them.

    `judged` counts their verdicts, and `left_out` those of other rubric or judge versions. `waiting` counts sampled
    traces with no score yet, which represent `waiting_share` of the traffic; every interval allows for them.
    `previous` is the estimate of an earlier rubric or judge version, given while this one has too few verdicts.
    """

    evaluator_version: EvaluatorVersion
    segment: str | None
    pass_rate: Interval | None
    mean_score: Interval | None
    cheap_tier: Interval | None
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
        """Returns the form that `--json` prints."""
        value, low, high = self.pass_rate or (None, None, None)
        others = {name: getattr(self, name) for name in ("mean_score", "audited", "labelled")}
        others["first_tier"] = self.cheap_tier
        counts = ("judged", "unscored", "pending", "traffic", "left_out", "waiting", "waiting_share")
        return {
            **{name: part or None for name, part in self.evaluator_version._asdict().items()},
            "segment": self.segment,
            "instrument": "cascade",
            "pass_rate": value,
            "low": low,
            "high": high,
            **{name: getattr(self, name) for name in counts},
            "previous": self.previous and self.previous.record(),
            **{name: rate and rate._asdict() for name, rate in others.items()},
        }


@dataclass(frozen=True, slots=True)
class DailyRate:
    start: int
    pass_rate: Interval | None
    judged: int
    waiting: int


def rates_in_window(
    connection: Connection, since: float | None = None, until: float | None = None, by: str | None = None
) -> list[RateEstimate]:
    """Returns an estimate for each rubric, or each rubric and value of `by`, from its latest evaluator version."""
    dimension = by or OVERALL[0]
    backlog = unjudged.by_hour(connection, since, until)
    traffic = traffic_windows.judgeable(connection, dimension, since, until)
    # A rubric whose traces are all still waiting gets an estimate too, with empty versions.
    extents = {each.rubric: [Extent(EvaluatorVersion(each.rubric, "", ""), 0, 0, 0)] for each in backlog}
    extents |= rollups.extents(connection, since, until)

    def of_extent(
        extent: Extent, waiting: Mapping[str, Unjudged], also: Collection[str] = ()
    ) -> dict[str, RateEstimate]:
        usual = _preceding_weeks(connection, extent.evaluator_version, extent.last_hour + HOUR)
        checks = _label_comparisons(connection, extent)
        totals = rollups.totals(connection, extent.evaluator_version, dimension, since, until)
        judged = {key: sums for key, sums in totals.items() if sums.verdicts}
        by_value = dict.fromkeys([*waiting, *also], Tally()) | judged
        estimates = {}
        for value, sums in sorted(by_value.items(), key=lambda item: (-item[1].all_w, item[0])):
            rate, unknown = rate_estimates.pass_rate(sums, usual), waiting.get(value, Unjudged())
            bounded = partial(_allow_for_waiting, sums, unknown)
            estimates[value] = RateEstimate(
                extent.evaluator_version,
                value if by else None,
                bounded(rate),
                bounded(rate_estimates.mean_score(sums, usual)),
                bounded(rate_estimates.cheap_tier(sums)),
                bounded(rate_estimates.audited(sums, rate)),
                bounded(rate_estimates.labelled(checks[dimension, value], rate)),
                judged=round(sums.scored),
                unscored=round(sums.unscored),
                pending=round(sums.pending),
                waiting=unknown.traces,
                waiting_share=_waiting_share(sums, unknown),
                traffic=traffic[value],
                left_out=sum(other.verdicts for other in extents[extent.evaluator_version.rubric] if other != extent),
            )
        return estimates

    estimates = []
    for _, (latest, *earlier) in sorted(extents.items()):
        waiting: dict[str, Unjudged] = defaultdict(Unjudged)
        for (name, value), _, more in unjudged.for_evaluator(backlog, latest.evaluator_version):
            if name == dimension:
                waiting[value] = waiting[value].plus(more)
        # This picks the latest evaluator version that has enough verdicts, or else the one with the most.
        best = max([latest, *earlier], key=lambda extent: min(extent.verdicts, ENOUGH_VERDICTS))
        previous = {} if best is latest else of_extent(best, {})
        current = of_extent(latest, waiting, also=previous)
        estimates += [replace(estimate, previous=previous.get(value)) for value, estimate in current.items()]
    return estimates


def daily_trend(
    connection: Connection,
    evaluator: EvaluatorVersion,
    since: float,
    until: float,
    segment: str | None = None,
    cheap_tier: bool = False,
) -> list[DailyRate]:
    """Returns the rate of each UTC day that has verdicts, oldest first. A `segment` is written `feature=search`.

    With `cheap_tier` the rates are the cheap tier's, pooled over all the strong judges that were used with it.
    """
    dimension, value = series_named(segment)
    start, end = int(since // DAY) * DAY, rollups.hour_of(until) + HOUR
    waiting: dict[int, Unjudged] = defaultdict(Unjudged)
    backlog = unjudged.by_hour(connection, start, end, evaluator.rubric)
    for series, hour, more in unjudged.for_evaluator(backlog, evaluator):
        if series == (dimension, value):
            waiting[(hour - start) // DAY] = waiting[(hour - start) // DAY].plus(more)
    usual = _preceding_weeks(connection, evaluator, end)
    evaluators = rollups.sharing_cheap_tier(connection, evaluator) if cheap_tier else [evaluator]
    rows = rollups.steps(connection, evaluators, [dimension], start, end, DAY, value=value)
    days = []
    for step, sums in sorted((row[2], Tally._make(row[3:])) for row in rows):
        rate = rate_estimates.cheap_tier(sums) if cheap_tier else rate_estimates.pass_rate(sums, usual)
        bounded = _allow_for_waiting(sums, waiting[step], rate)
        days.append(DailyRate(start + step * DAY, bounded, round(sums.scored), waiting[step].traces))
    return days


def _allow_for_waiting(sums: Tally, waiting: Unjudged, judged: Interval | None) -> Interval | None:
    """Widens an interval to worst-case bounds, because waiting traces are not a random part of the sample."""
    return judged and with_unknown_share(judged, _waiting_share(sums, waiting))


def _waiting_share(sums: Tally, waiting: Unjudged) -> float:
    return waiting.weight and waiting.weight / (waiting.weight + max(sums.scored_w, 0))


def _preceding_weeks(connection: Connection, evaluator: EvaluatorVersion, until: int) -> Tally:
    return rollups.overall(connection, evaluator, until - _USUAL_DAYS * DAY, until)


def _label_comparisons(connection: Connection, extent: Extent) -> dict[Series, list[rate_estimates.LabelComparison]]:
    rubric, version, _ = extent.evaluator_version
    checks = defaultdict(list)
    window = extent.first_hour, extent.last_hour + HOUR
    for verdict, passed, offer_probability in labels.with_verdicts(connection, rubric, version, *window):
        judge_passed = cascade_judgment(verdict).passed
        if judge_passed is not None and evaluator_version_of(verdict) == extent.evaluator_version:
            weight = 1 / (verdict.sampling_probability * offer_probability)
            for series in series_of(verdict):
                checks[series].append(rate_estimates.LabelComparison(weight, passed - judge_passed))
    return checks
