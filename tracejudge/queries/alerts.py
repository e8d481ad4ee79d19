"""Lists alerts, and gathers the example verdicts and daily pass rates behind one."""

from dataclasses import dataclass

from judgecore.alert import Alert
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.tally import EvaluatorVersion
from judgecore.times import DAY
from judgecore.verdict import Verdict
from worker.reporting.rates import DailyRate, daily_trend

_TREND_DAYS = 28


@dataclass(frozen=True)
class AlertEvidence:
    """`examples` is keyed by the id of what was judged. `trend` is the daily pass rate of the segment that changed."""

    alert: Alert
    examples: dict[str, Verdict]
    trend: list[DailyRate]
    trend_until: float


def find_alerts(database: Database, ended_since: float | None = None, with_examples: bool = False) -> list[Alert]:
    """Returns the open alerts, and those that ended at `ended_since` or later."""
    with database.read() as connection:
        found = alerts.listed(connection, ended_since=ended_since)
        return alerts.with_examples(connection, found) if with_examples else found


def alert_evidence(database: Database, alert_id: str, now: float) -> AlertEvidence | None:
    with database.read() as connection:
        if not (alert := alerts.get(connection, alert_id)):
            return None
        traces = verdicts.Filter(trace_ids=[example.trace_id for example in alert.examples])
        found = [verdict for verdict in verdicts.find(connection, traces) if verdict.rubric == alert.rubric]
        trend, until = [], min(now, (alert.ended_at or now) + 3 * DAY)
        if change := alert.change:
            found = [verdict for verdict in found if verdict.rubric_version == change.rubric_version]
            since = min(change.baseline[0], until - (_TREND_DAYS - 1) * DAY)
            version = EvaluatorVersion(alert.rubric or "", change.rubric_version, change.judge_version)
            trend = daily_trend(connection, version, since, until, change.segment, any_strong_tier=True)
    return AlertEvidence(alert, {verdict.subject_id: verdict for verdict in found}, trend, until)
