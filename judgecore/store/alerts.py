"""Stores open and past alerts."""

from collections.abc import Collection, Iterable
from dataclasses import astuple, replace

from sqlalchemy import Column, ColumnElement, Connection, Double, Integer, Table, Text, delete, select, update

from judgecore.alert import Alert, Example, Theme
from judgecore.store.sql import AnyText, Document, insert_rows, metadata, upsert
from judgecore.times import DAY

_KEPT_SECONDS = 400 * DAY

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    # This is null once the alert has ended. It is unique, so that two processes cannot open the same alert.
    Column("open_key", AnyText, unique=True),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    Column("alert", Document(Alert), nullable=False),
)
# Examples have their own table, so that erasing a trace removes the link to it and leaves the alert.
examples = Table(
    "alert_examples",
    metadata,
    Column("alert_id", Text, primary_key=True),
    Column("place", Integer, primary_key=True),
    Column("trace_id", Text, nullable=False),
    Column("period", Text, nullable=False),
    Column("theme", AnyText),
)


def start(connection: Connection, alert: Alert) -> bool:
    """Opens the alert, or returns False if one with its key is already open."""
    row = {"id": alert.id, "open_key": alert.key, "started_at": alert.started_at, "alert": replace(alert, examples=())}
    if not connection.scalar(upsert(connection, alerts).values(row).on_conflict_do_nothing().returning(alerts.c.id)):
        return False
    rows = [(alert.id, place, *astuple(example)) for place, example in enumerate(alert.examples)]
    insert_rows(connection, examples, rows)
    return True


def end(connection: Connection, ended: Alert) -> bool:
    """Ends the alert, or returns False if it had already ended."""
    statement = update(alerts).where(alerts.c.id == ended.id, alerts.c.ended_at.is_(None))
    values = {"open_key": None, "ended_at": ended.ended_at, "alert": replace(ended, examples=())}
    return connection.execute(statement.values(values)).rowcount == 1


def open_with_key(connection: Connection, key: str) -> Alert | None:
    return connection.scalars(select(alerts.c.alert).where(alerts.c.open_key == key)).first()


def listed(connection: Connection, ended_since: float | None = None) -> list[Alert]:
    """The open alerts, and those that ended at or after `ended_since`, newest first and without their examples."""
    wanted: ColumnElement[bool] = alerts.c.ended_at.is_(None)
    if ended_since is not None:
        wanted |= alerts.c.ended_at >= ended_since
    return list(connection.scalars(select(alerts.c.alert).where(wanted).order_by(alerts.c.started_at.desc())))


def of_changes(connection: Connection, rubric: str, ended_since: float) -> list[Alert]:
    return [alert for alert in listed(connection, ended_since) if alert.change and alert.rubric == rubric]


def get(connection: Connection, alert_id: str) -> Alert | None:
    alert: Alert | None = connection.scalar(select(alerts.c.alert).where(alerts.c.id == alert_id))
    query = select(examples.c.trace_id, examples.c.period, examples.c.theme).where(examples.c.alert_id == alert_id)
    rows = connection.execute(query.order_by(examples.c.place))
    return alert and replace(alert, examples=tuple(Example(*row) for row in rows))


def with_examples(connection: Connection, bare: Iterable[Alert]) -> list[Alert]:
    return [get(connection, alert.id) or alert for alert in bare]


def erase_modes(connection: Connection, mode_ids: Collection[int]) -> None:
    """Takes the names and definitions of these failure modes out of all alerts."""

    def without_erased(themes: tuple[Theme, ...]) -> tuple[Theme, ...]:
        return tuple(theme for theme in themes if theme.mode_id not in mode_ids)

    for alert in listed(connection, ended_since=0):
        themes = alert.change.themes if alert.change else alert.themes
        if not (names := [theme.phrase for theme in themes if theme.mode_id in mode_ids]):
            continue
        change = alert.change and replace(alert.change, themes=without_erased(alert.change.themes))
        kept = replace(alert, themes=without_erased(alert.themes), change=change)
        if alert.kind == "failure_mode":
            detail = "The mode that this alert was about has been erased, together with its failures."
            kept = replace(kept, title=f"An erased failure mode of {alert.rubric}", detail=detail)
        connection.execute(update(alerts).filter_by(id=alert.id).values(alert=kept))
        its_examples = update(examples).where(examples.c.alert_id == alert.id, examples.c.theme.in_(names))
        connection.execute(its_examples.values(theme=None))


def expire(connection: Connection, now: float) -> None:
    old = alerts.c.ended_at < now - _KEPT_SECONDS
    connection.execute(delete(examples).where(examples.c.alert_id.in_(select(alerts.c.id).where(old))))
    connection.execute(delete(alerts).where(old))
