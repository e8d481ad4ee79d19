"""Reads the one pass rate that commands, the console, the metrics and alerts all show.

A window includes every hour that it overlaps, going by when the traces began.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.verdicts import unjudged
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.store.verdicts.unjudged import Unjudged
from judgecore.tally import OVERALL, EvaluatorVersion, Series, Tally, series_named, series_of, total
from judgecore.times import DAY, HOUR, hour_of
from judgecore.trace import Scope
from judgestats.estimates import Interval, with_unknown_share
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.judging.corrections import Corrections, corrections
from worker.reporting import rate_estimates
from worker.reporting.basis import RateBases, RateBasis, borrowed_since, labelled_verdicts
from worker.reporting.overturns import Overturns, overturns_in
from worker.reporting.window import RateWindow

# A rate from this many verdicts has a margin of error of about five percentage points.
ENOUGH_VERDICTS = 200


@dataclass(frozen=True, slots=True)
class RateEstimate:
    """The rates of one rubric or segment, each None without enough data. `rate_estimates` defines them.

    `pass_rate` is the headline, and `cheap_tier`, `before_labels`, `audited` and `labelled` are steps towards it.
    `judged` counts their verdicts, and `left_out` those of other rubric or judge versions. `waiting` counts sampled
    traces with no score yet, which represent `waiting_share` of the traffic; every interval allows for them.
    `previous` is the estimate of an earlier rubric or judge version, given while this one has too few verdicts.
    `segments` has the values that the rate was filtered and split by, and `segment` the latter with commas between
    them. `weight` is the traffic that the scored verdicts stand for.
    """

    evaluator_version: EvaluatorVersion
    segment: str | None
    pass_rate: Interval | None
    mean_score: Interval | None
    cheap_tier: Interval | None
    before_labels: Interval | None
    audited: Interval | None
    labelled: Interval | None
    overturns: Overturns | None
    judged: int
    unscored: int
    pending: int
    waiting: int
    waiting_share: float
    traffic: int
    left_out: int
    segments: dict[str, str]
    weight: float
    corrections: Corrections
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
            "segments": self.segments,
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
    connection: Connection,
    since: float | None = None,
    until: float | None = None,
    by: str | None = None,
    rubric: str | None = None,
    of_conversations: Collection[str] = (),
    segments: Mapping[str, str] | None = None,
) -> list[RateEstimate]:
    """Returns an estimate for each rubric, or each rubric and value of `by`, from its latest evaluator version.

    `by` may name several segments, with commas between them. Only the traffic that has all of `segments` counts.
    The `traffic` of the rubrics in `of_conversations` is counted in conversations.
    """
    breakdown, window = Breakdown(by or "", segments or {}), RateWindow(since, until)
    backlog = unjudged.by_hour(connection, since, until, rubric)
    traces = _counted_traffic(connection, breakdown, window, "trace")
    # A rubric whose traces are all still waiting gets an estimate too, with empty versions.
    extents = {each.rubric: [Extent(EvaluatorVersion(each.rubric, "", ""), 0, 0, 0)] for each in backlog}
    extents |= {
        name: each for name, each in rollups.extents(connection, since, until).items() if rubric in (None, name)
    }

    def of_extent(
        extent: Extent, waiting: Mapping[str, Unjudged], also: Collection[str] = ()
    ) -> dict[str, RateEstimate]:
        bases, traffic = RateBases(connection, extent, breakdown.by, window, segments), traces
        if extent.evaluator_version.rubric in of_conversations:
            traffic = _counted_traffic(connection, breakdown, window, "conversation")
        judged = {key: sums for key, sums in bases.totals.items() if sums.verdicts}
        by_value = dict.fromkeys([*waiting, *also], Tally()) | judged
        estimates = {}
        for value, sums in sorted(by_value.items(), key=lambda item: (-item[1].all_w, item[0])):
            basis, unknown = bases.of(value), waiting.get(value, Unjudged())
            bounded = partial(_allow_for_waiting, sums, unknown)
            estimates[value] = RateEstimate(
                extent.evaluator_version,
                ",".join(breakdown.values_of(value).values()) if by else None,
                bounded(basis.pass_rate),
                bounded(rate_estimates.mean_score(sums, *basis.longer)),
                bounded(rate_estimates.cheap_tier(sums)),
                bounded(basis.before_labels),
                bounded(rate_estimates.audited(sums, basis.before_labels)),
                bounded(rate_estimates.labelled(basis.label_comparisons, basis.before_labels)),
                overturns_in(sums),
                judged=round(sums.scored),
                unscored=round(sums.unscored),
                pending=round(sums.pending),
                waiting=unknown.traces,
                waiting_share=_waiting_share(sums, unknown),
                traffic=round(sums.all_w + unknown.weight) if traffic is None else traffic[value],
                left_out=sum(other.verdicts for other in extents[extent.evaluator_version.rubric] if other != extent),
                segments={**breakdown.segments, **breakdown.values_of(value)},
                weight=sums.scored_w,
                corrections=corrections(sums, *basis.longer),
            )
        return estimates

    estimates = []
    for _, (latest, *earlier) in sorted(extents.items()):
        waiting: dict[str, Unjudged] = defaultdict(Unjudged)
        for each in backlog:
            if each.awaits(latest.evaluator_version) and (group := breakdown.group_of(dict(each.series))) is not None:
                waiting[group] = waiting[group].plus(each.waiting)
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
    any_strong_tier: bool = False,
) -> list[DailyRate]:
    """Returns the rate of each UTC day that has verdicts, oldest first. A `segment` is written `feature=search`.

    With `any_strong_tier`, a day may come from any evaluator version that has the same cheap tier.
    """
    series, start, end = series_named(segment), int(since // DAY) * DAY, hour_of(until) + HOUR
    waiting: dict[int, Unjudged] = defaultdict(Unjudged)
    backlog = unjudged.by_hour(connection, start, end, evaluator.rubric)
    for name, hour, more in unjudged.for_evaluator(backlog, evaluator):
        if name == series:
            waiting[hour // DAY * DAY] = waiting[hour // DAY * DAY].plus(more)
    evaluators = rollups.sharing_cheap_tier(connection, evaluator) if any_strong_tier else [evaluator]
    found = [day for each in evaluators for day in _daily_bases(connection, each, series, start, end)]
    # On the day of a change of the strong judge, the version with more verdicts is shown.
    bases = dict(sorted(found, key=lambda day: (day[0], day[1].sums.verdicts)))
    return [
        DailyRate(
            day,
            _allow_for_waiting(each.sums, waiting[day], each.pass_rate),
            round(each.sums.scored),
            waiting[day].traces,
        )
        for day, each in bases.items()
    ]


def rubrics_in_use(connection: Connection, config: Config) -> dict[str, Rubric]:
    """Leaves out conversation rubrics that have nothing to show, as on traffic without conversation ids."""
    unjudged_so_far = conversation_rubrics(config) - rollups.extents(connection).keys()
    idle = {name for name in unjudged_so_far if not unjudged.by_hour(connection, None, None, name)}
    return {name: rubric for name, rubric in config.rubrics.items() if name not in idle}


def conversation_rubrics(config: Config) -> set[str]:
    return {name for name, rubric in config.rubrics.items() if rubric.scope == "conversation"}


def _daily_bases(
    connection: Connection, evaluator: EvaluatorVersion, series: Series, start: int, end: int
) -> Iterator[tuple[int, RateBasis]]:
    first = borrowed_since(start + DAY)

    def by_day(dimension: str, value: str) -> dict[int, Tally]:
        rows = rollups.steps(connection, [evaluator], [dimension], first, end, DAY, value=value)
        return {first + row[2] * DAY: Tally._make(row[3:]) for row in rows}

    days = {name: by_day(*name) for name in dict.fromkeys([series, OVERALL])}
    labelled = [
        each for each in labelled_verdicts(connection, evaluator, first, end) if series in series_of(each.verdict)
    ]
    for day, sums in days[series].items():
        if day >= start:
            since, until = borrowed_since(day + DAY), day + DAY
            longer = [total(part for at, part in each.items() if since <= at < until) for each in days.values()]
            yield day, RateBasis(sums, longer, [each for each in labelled if since <= each.verdict.traced_at < until])


def _counted_traffic(
    connection: Connection, breakdown: Breakdown, window: RateWindow, scope: Scope
) -> Counter[str | None] | None:
    """Returns None for several segments at once, since unsampled traces are counted for each segment alone."""
    if len(breakdown.names) > 1:
        return None
    name = min(breakdown.names, default=OVERALL[0])
    counted = traffic_windows.judgeable(connection, name, *window, scope)
    return Counter({breakdown.group_of({name: value}): count for value, count in counted.items()})


def _allow_for_waiting(sums: Tally, waiting: Unjudged, judged: Interval | None) -> Interval | None:
    """Widens an interval to worst-case bounds, because waiting traces are not a random part of the sample."""
    return judged and with_unknown_share(judged, _waiting_share(sums, waiting))


def _waiting_share(sums: Tally, waiting: Unjudged) -> float:
    return waiting.weight and waiting.weight / (waiting.weight + max(sums.scored_w, 0))
