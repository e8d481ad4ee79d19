import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, print_table, say

alerts = typer.Typer(help="List alerts, accept a change as the new normal, or send a test.", no_args_is_help=True)


@alerts.command("list")
def list_alerts(
    everything: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show the open alerts, newest first."""
    from judgecore.alert import timestamp
    from judgecore.settings import load_settings
    from judgecore.store import alerts as stored
    from judgecore.store.database import Database

    with Database.open(load_settings(config)).read() as connection:
        found = stored.with_examples(connection, stored.listed(connection, ended_since=0 if everything else None))
    if as_json:
        print_json(alert.record() for alert in found)
    elif found:
        rows = [
            (each.id, each.ending or "open", timestamp(each.started_at), f"{each.title}\n{each.detail}")
            for each in found
        ]
        print_table(("id", "state", "started", "alert"), rows)
    else:
        say("There have been no alerts." if everything else "No alert is open.")


@alerts.command()
def accept(
    alert_id: Annotated[str, typer.Argument(metavar="ID", help="As `alerts list` shows it.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """End an alert by taking things as they are now for the new normal."""
    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from worker.alerts.alerting import accept_alert

    settings = load_settings(config)
    with Database.open(settings).write() as connection:
        alert = accept_alert(connection, settings, alert_id, time.time())
    if as_json:
        print_json([alert.record()])
    else:
        say(f"Accepted as normal: {alert.title}")


@alerts.command()
def test(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Send a test alert, and its end, straight to every alert sink."""
    from judgecore.settings import load_settings
    from worker.alerts.sink_test import send_trial

    trials = send_trial(load_settings(config), time.time())
    if as_json:
        print_json(trial._asdict() for trial in trials)
    else:
        print_table(("sink", "result"), [(trial.sink, trial.detail) for trial in trials])
    if not all(trial.ok for trial in trials):
        raise typer.Exit(1)
