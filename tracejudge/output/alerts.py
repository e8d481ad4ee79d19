"""Prints the table of `alerts list`."""

from collections.abc import Iterable

from judgecore.alert import Alert, timestamp
from tracejudge.output.terminal import print_table


def print_alerts(alerts: Iterable[Alert]) -> None:
    rows = [
        (each.id, each.ending or "open", timestamp(each.started_at), f"{each.title}\n{each.detail}") for each in alerts
    ]
    print_table(("id", "state", "started", "alert"), rows)
