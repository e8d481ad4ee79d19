"""Withdraws a distilled judge that the strong tier's audit shows to be wrong."""

from collections import defaultdict

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.calibration import distilled as store
from judgecore.store.calibration.distilled import DistilledEntry
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.verdict import Escalation
from judgestats.estimates import wilson
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.judging.distilled.examples import audit_probability

_RECENT_STRONG_VERDICTS = 5000
_RECENT_CHECKS = 200
# The strong tier errs too, so one or two disagreements prove nothing.
_FEWEST_ERRORS = 3
_ALERT_SECONDS = DAY


def review_distilled(database: Database, settings: Settings, now: float) -> None:
    with database.read() as connection:
        entries = store.entries(connection).values()
        reasons = {entry.name: _withdrawal_reason(connection, entry) for entry in entries if not entry.withdrawn_at}
    for entry in entries:
        if reason := reasons.get(entry.name):
            title = f"The distilled judge of {entry.rubric} was withdrawn"
            detail = f"{reason} The cheap tier answers again. `tracejudge distill` trains a new one."
            with database.write() as connection:
                store.withdraw(connection, entry.name, now)
                raise_alert(connection, settings, _alert_key(entry.rubric), title, detail, now)
        elif entry.withdrawn_at and now - entry.withdrawn_at > _ALERT_SECONDS:
            with database.write() as connection:
                retire(connection, settings, entry, now)


def switch_off(database: Database, settings: Settings, rubric: str, now: float) -> str | None:
    """Returns the name of the judge that was removed, if there was one."""
    with database.write() as connection:
        if entry := store.entries(connection).get(rubric):
            retire(connection, settings, entry, now)
    return entry.name if entry else None


def retire(connection: Connection, settings: Settings, entry: DistilledEntry, now: float) -> None:
    store.remove(connection, entry.name)
    resolve_alert(connection, settings, _alert_key(entry.rubric), now)


def _alert_key(rubric: str) -> str:
    return f"distilled/{rubric}"


def _withdrawal_reason(connection: Connection, entry: DistilledEntry) -> str | None:
    """Says why the judge must be withdrawn. Each audited answer is weighted by 1 / its probability of being audited."""
    wanted = verdicts.Filter(rubric=entry.rubric, rubric_version=entry.rubric_version, status="scored", tier="strong")
    audited = defaultdict(list)
    for verdict in verdicts.find(connection, wanted, _RECENT_STRONG_VERDICTS):
        if verdict.first.model == entry.name and verdict.escalation in (Escalation.AUDIT, Escalation.BOTTOM_SHARE):
            audited[verdict.first.label].append(verdict)
    for label, tolerance in entry.tolerances.items():
        checks = [(1 / audit_probability(each), each.final.label != label) for each in audited[label][:_RECENT_CHECKS]]
        errors = [weight for weight, overruled in checks if overruled]
        if len(errors) < _FEWEST_ERRORS:
            continue
        total = sum(weight for weight, _ in checks)
        if wilson(sum(errors) / total, total**2 / sum(weight**2 for weight, _ in checks)).low > tolerance:
            return (
                f"The strong tier overruled {len(errors)} of the last {len(checks)} audited {label} answers, "
                f"where {tolerance:.1%} may be wrong."
            )
    return None
