"""Alerts about the measurement itself: traffic that stopped, verdicts without a score, and a judge that is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.alert import Alert
from judgecore.settings.alerts import Drift
from judgecore.store.ingest import buffer, traffic_windows
from judgecore.store.verdicts import rollups, unjudged
from judgecore.store.verdicts.rollups import Extent
from judgecore.tally import EvaluatorVersion, Tally
from judgecore.times import DAY, HOUR, WEEK
from judgestats.drift import FEWEST
from judgestats.estimates import Interval, wilson
from worker.reporting.rate_estimates import audit_size

_FEWEST_EXPECTED_TRACES = 30
# While old traces are still coming in, the newest may yet follow.
_ARRIVAL_SECONDS = 900
_UNSCORED_JUMP = 0.03
# Far out, since these are looked at all day long.
_SURE = 3.5


class MeasurementProblem(NamedTuple):
    """`alert` should be open if `firing`, and ended if not."""

    alert: Alert
    firing: bool


def silence(
    connection: Connection, settings: Drift, last: Mapping[str, Alert], now: float
) -> Iterator[MeasurementProblem]:
    """`last` is the latest alert of each key. One service's silence is an alert only while others are heard."""
    since = rollups.hour_of(now) - settings.silent_hours * HOUR

    def by_service(since: float, until: float) -> dict[str | None, int]:
        overall, services = (traffic_windows.judgeable(connection, name, since, until) for name in ("", "service"))
        return dict([(None, overall.total()), *services.items()])

    heard = by_service(since, now + HOUR)
    weeks = [1, 2] if traffic_windows.any_before(connection, since - 2 * WEEK) else [1]
    usual = [by_service(since - week * WEEK, rollups.hour_of(now) - week * WEEK) for week in weeks]
    arriving = unjudged.last_arrival(connection) > now - _ARRIVAL_SECONDS or buffer.undecided(connection)
    for service in heard | usual[0]:
        key, expected = f"no_traffic/{service or ''}", min(week.get(service, 0) for week in usual)
        title = f"No traces{f' from {service}' if service else ''} for {settings.silent_hours} hours"
        detail = f"The same hours a week ago had {usual[0].get(service, 0):,}. Check the application and its exporter."
        alert = Alert(key, "no_traffic", title, detail, now)
        if heard.get(service):
            yield MeasurementProblem(alert, firing=False)
        elif (
            expected >= _FEWEST_EXPECTED_TRACES
            and (heard[None] if service else not arriving)
            # A silence that was accepted is not news until the traffic has come back.
            and (key not in last or by_service(last[key].started_at, now).get(service))
        ):
            yield MeasurementProblem(alert, firing=True)


def unscored(
    connection: Connection, extents: Sequence[Extent], last: Mapping[str, Alert], until: int, now: float
) -> Iterator[MeasurementProblem]:
    """Across rubric versions and judges, since a change of either is the likeliest cause."""
    rubric = extents[0].instrument.rubric
    key = f"unscored/{rubric}"
    known = last.get(key)

    def share(start: float, end: float, z: float = _SURE) -> Interval | None:
        parts = [rollups.overall(connection, extent.instrument, start, end) for extent in extents]
        sums = Tally._make(map(sum, zip(*parts, strict=True)))
        size = sums.all_w**2 / sums.all_ww if sums.verdicts else 0
        return wilson(1 - sums.first_w / sums.all_w, size, z) if size >= FEWEST else None

    if known and not known.ending:
        before = [share(known.started_at - 5 * WEEK, known.started_at - length) for length in (DAY, WEEK)]
        lately = share(until - DAY, until) or share(until - WEEK, until)
        if lately and lately.value < min((each.high for each in before if each), default=0) + _UNSCORED_JUMP / 2:
            yield MeasurementProblem(known, firing=False)
        return
    for length, period in ((DAY, "24 hours"), (WEEK, "7 days")):
        # Whatever an earlier alert was about is not counted again, and if it was accepted it is the new normal.
        if known and until - length < (known.ended_at or 0):
            continue
        normal_since = known.started_at if known and known.ending == "accepted" else 0
        usual = share(max(until - 5 * WEEK, normal_since), until - length, z=2)
        lately = share(until - length, until)
        if usual and lately and lately.low > usual.high + _UNSCORED_JUMP:
            title = f"{rubric}: unscored verdicts jumped from {usual.value:.1%} to {lately.value:.1%}"
            detail = (
                f"The first tier gave no score for this share of the last {period}, so its figures leave those out. "
                f"`tracejudge verdicts --rubric {rubric}` shows each one's cause."
            )
            yield MeasurementProblem(Alert(key, "unscored", title, detail, now, rubric), firing=True)
            return


def audit(
    connection: Connection, settings: Drift, instrument: EvaluatorVersion, now: float
) -> Iterator[MeasurementProblem]:
    """The audit is a random draw from the verdicts that the cheap tier was sure of, so it needs no labels."""
    windows = [rollups.overall(connection, instrument, now - length, now + HOUR) for length in (WEEK, DAY)]
    shares = [wilson(sums.audit_differs_w / sums.audit_w, size, 3) for sums in windows if (size := audit_size(sums))]
    worst = max(shares, key=lambda share: share.low, default=Interval(0, 0, 0))
    title = f"{instrument.rubric}: the strong judge overturns {worst.value:.0%} of confident cheap verdicts"
    detail = (
        f"That is in the random audit, and the share is at least {worst.low:.0%}. The cheap judge is confidently "
        "wrong, which escalation cannot catch. Use a better cheap model or a clearer rubric, and run "
        "`tracejudge calibrate`."
    )
    alert = Alert(f"audit/{instrument.rubric}", "audit", title, detail, now, instrument.rubric)
    if worst.low > settings.audit_disagreement:
        yield MeasurementProblem(alert, firing=True)
    elif not shares or max(shares[0].value, worst.value) < 0.8 * settings.audit_disagreement:
        yield MeasurementProblem(alert, firing=False)
