"""Checks whether the measurement itself is broken: traffic stopped, verdicts lack scores, or the cheap judge errs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.alert import Alert
from judgecore.settings.alerts import Drift
from judgecore.store.ingest import buffer
from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.verdicts import unjudged
from judgecore.store.verdicts.sums import bursts, rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import EvaluatorVersion, total
from judgecore.times import DAY, HOUR, WEEK, hour_of
from judgestats.drift import FEWEST
from judgestats.estimates import Interval, wilson
from worker.alerts.unscored_segments import unscored_segments
from worker.reporting.overturns import overturns_in
from worker.reporting.rate_estimates import confident_overturned
from worker.reporting.window import RateWindow

_FEWEST_EXPECTED_TRACES = 30
# If any trace arrived this recently, even an old one, the missing ones may only be delayed.
_ARRIVAL_SECONDS = 900
_UNSCORED_JUMP = 0.03
# The z-score of the interval is high because the check is repeated all day.
_UNSCORED_Z = 3.5


class MeasurementProblem(NamedTuple):
    """The result of one check: `alert` should be open if `firing`, and ended if not."""

    alert: Alert
    firing: bool


def no_traffic(
    connection: Connection, settings: Drift, last: Mapping[str, Alert], now: float
) -> Iterator[MeasurementProblem]:
    """Finds hours with no traces that had some in earlier weeks. `last` holds the latest alert for each key.

    One service gets its own alert only while other services still send traces.
    """
    since = hour_of(now) - settings.silent_hours * HOUR

    def by_service(since: float, until: float) -> dict[str | None, int]:
        overall, services = (traffic_windows.judgeable(connection, name, since, until) for name in ("", "service"))
        return dict([(None, overall.total()), *services.items()])

    received = by_service(since, now + HOUR)
    weeks = [1, 2] if traffic_windows.any_before(connection, since - 2 * WEEK) else [1]
    usual = [by_service(since - week * WEEK, hour_of(now) - week * WEEK) for week in weeks]
    arriving = unjudged.last_arrival(connection) > now - _ARRIVAL_SECONDS or buffer.undecided(connection)
    for service in received | usual[0]:
        key, expected = f"no_traffic/{service or ''}", min(week.get(service, 0) for week in usual)
        title = f"No traces{f' from {service}' if service else ''} for {settings.silent_hours} hours"
        detail = f"The same hours a week ago had {usual[0].get(service, 0):,}. Check the application and its exporter."
        alert = Alert(key, "no_traffic", title, detail, now, segments={"service": (service,)} if service else {})
        if received.get(service):
            yield MeasurementProblem(alert, firing=False)
        elif (
            expected >= _FEWEST_EXPECTED_TRACES
            and (received[None] if service else not arriving)
            # After an accepted alert, there is no new one until traffic has resumed and stopped again.
            and (key not in last or by_service(last[key].started_at, now).get(service))
        ):
            yield MeasurementProblem(alert, firing=True)


def unscored(
    connection: Connection, extents: Sequence[Extent], last: Mapping[str, Alert], until: int, now: float
) -> Iterator[MeasurementProblem]:
    """Finds a jump in the weighted share of unscored verdicts: its Wilson interval lies well above the usual one.

    It pools all rubric and judge versions, since a change of either is the likeliest cause. Bursts are left out.
    """
    rubric = extents[0].evaluator_version.rubric
    key = f"unscored/{rubric}"
    known = last.get(key)

    def share(start: float, end: float, z: float = _UNSCORED_Z) -> Interval | None:
        sums = total(bursts.overall_without_bursts(connection, each.evaluator_version, start, end) for each in extents)
        size = sums.all_w**2 / sums.all_ww if sums.verdicts else 0
        return wilson(1 - sums.first_w / sums.all_w, size, z) if size >= FEWEST else None

    if known and not known.ending:
        before = [share(known.started_at - 5 * WEEK, known.started_at - length) for length in (DAY, WEEK)]
        recent = share(until - DAY, until) or share(until - WEEK, until)
        if recent and recent.value < min((each.high for each in before if each), default=0) + _UNSCORED_JUMP / 2:
            yield MeasurementProblem(known, firing=False)
        return
    for length, period in ((DAY, "24 hours"), (WEEK, "7 days")):
        # Skip a window that overlaps an earlier alert. If that was accepted, its level is the new normal.
        if known and until - length < (known.ended_at or 0):
            continue
        normal_since = known.started_at if known and known.ending == "accepted" else 0
        usual_since = max(until - 5 * WEEK, normal_since)
        usual = share(usual_since, until - length, z=2)
        recent = share(until - length, until)
        if usual and recent and recent.low > usual.high + _UNSCORED_JUMP:
            title = f"{rubric}: unscored verdicts jumped from {usual.value:.1%} to {recent.value:.1%}"
            detail = (
                f"The cheap tier gave no score to this share of verdicts in the last {period}, so rates omit them. "
                f"`tracejudge verdicts --rubric {rubric}` shows each one's cause."
            )
            segments = unscored_segments(connection, extents, usual_since, until - length, until)
            yield MeasurementProblem(Alert(key, "unscored", title, detail, now, rubric, segments=segments), firing=True)
            return


def audit(
    connection: Connection, settings: Drift, evaluator: EvaluatorVersion, now: float
) -> Iterator[MeasurementProblem]:
    """Tests how often the strong judge overturns a random sample of the cheap judge's confident verdicts."""
    windows = [RateWindow.last(length, hour_of(now) + HOUR) for length in (WEEK, DAY)]
    sums = {window: rollups.overall(connection, evaluator, *window) for window in windows}
    shares = {window: share for window in windows if (share := confident_overturned(sums[window], z=3))}
    window, worst = max(shares.items(), key=lambda item: item[1].low, default=(windows[0], Interval(0, 0, 0)))
    title = f"{evaluator.rubric}: the cheap judge is not good enough"
    if overturns := overturns_in(sums[window]):
        finding = f"{overturns.summary} {overturns.remedy}"
    else:
        # There are too few reviews, or only those of an earlier release, to tell passes from fails.
        finding = (
            f"The strong judge overturns {worst.value:.0%} of its verdicts. Set a better model under `judges.cheap`."
        )
    detail = f"{finding} This is for the traffic {window}."
    alert = Alert(f"audit/{evaluator.rubric}", "audit", title, detail, now, evaluator.rubric)
    if worst.low > settings.audit_disagreement:
        yield MeasurementProblem(alert, firing=True)
    elif max(shares.get(windows[0], worst).value, worst.value) < 0.8 * settings.audit_disagreement or not shares:
        yield MeasurementProblem(alert, firing=False)
