"""Chooses an alert's sinks by their `when`, and records the choice on the alert."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from judgecore.alert import Alert
from judgecore.settings.alerts import AlertSink
from judgecore.store import alerts
from judgecore.store.verdicts.sums import crossed_sums, rollups
from judgecore.times import DAY, WEEK


def routed(connection: Connection, sinks: Sequence[AlertSink], alert: Alert) -> Alert:
    """Returns a new alert with the names of its sinks."""
    segments: Mapping[str, Collection[str]] = alert.segments
    asked = {name for sink in sinks for name in sink.when} - {"kind", "rubric", *segments}
    if asked and alert.kind in ("variant", "no_traffic"):
        segments = {**_segments_of_its_traffic(connection, alert), **segments}
    return replace(alert, sinks=tuple(sink.name for sink in first_recipients(sinks, alert, segments)))


def first_recipients(
    sinks: Sequence[AlertSink], alert: Alert, segments: Mapping[str, Collection[str]]
) -> list[AlertSink]:
    """An alert about no traffic in particular, such as a stall, concerns every team if no sink is there for it."""
    values = _values(alert, segments)
    matching = [sink for sink in sinks if sink.matches(values, sink.when)]
    if matching or segments:
        return matching
    return [sink for sink in sinks if sink.matches(values, sink.when.keys() & values.keys())]


def recipients(sinks: Sequence[AlertSink], alert: Alert) -> list[AlertSink]:
    """Returns the sinks that got a stored alert's start, and those that have come to match it since."""
    values = _values(alert, alert.segments)
    return [
        sink for sink in sinks if alert.sinks is None or sink.name in alert.sinks or sink.matches(values, sink.when)
    ]


def without_sink(connection: Connection, sinks: Sequence[AlertSink], now: float) -> list[Alert]:
    """Returns the alerts, open or ended in the last week, that went to no sink and still match none."""
    return [alert for alert in alerts.listed(connection, now - WEEK) if not (alert.sinks or recipients(sinks, alert))]


def _values(alert: Alert, segments: Mapping[str, Collection[str]]) -> dict[str, Collection[str]]:
    return {**segments, "kind": [alert.kind], **({"rubric": [alert.rubric]} if alert.rubric else {})}


def _segments_of_its_traffic(connection: Connection, alert: Alert) -> dict[str, set[str]]:
    """A variant or a silence covers all the traffic of its segments, with whatever other values that has had."""
    since, found = alert.started_at - WEEK - DAY, defaultdict(set)
    for rubric in [alert.rubric] if alert.rubric else rollups.extents(connection, since):
        for values, _ in crossed_sums.lifetimes(connection, rubric, since):
            if all(values.get(name) in wanted for name, wanted in alert.segments.items()):
                for name, value in values.items():
                    found[name].add(value)
    return found
