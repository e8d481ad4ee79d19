import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_settings
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import print_json, print_table, say
from tracejudge.queries.parameters import AlertQuery

alerts = typer.Typer(help="List alerts, accept a change, or send a test.", no_args_is_help=True)


@alerts.command("list")
@with_query_options
def list_alerts(query: AlertQuery, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show the open alerts, newest first."""
    from tracejudge.output.status import print_alerts

    _, database = open_settings(config)
    found = query.run(database)
    if as_json:
        print_json(alert.record() for alert in found)
    elif found:
        print_alerts(found)
    else:
        say("There have been no alerts." if query.all else "No alert is open.")


@alerts.command()
def accept(
    alert_id: Annotated[str, typer.Argument(metavar="ID", help="The id that `alerts list` shows.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """End an alert, and accept the current state as the new normal."""
    from worker.alerts.alerting import accept_alert

    settings, database = open_settings(config)
    with database.write() as connection:
        alert = accept_alert(connection, settings, alert_id, time.time())
    if as_json:
        print_json([alert.record()])
    else:
        say(f"Accepted as normal: {alert.title}")


@alerts.command()
def test(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Send a test alert, and then its resolution, to every alert sink."""
    from judgecore.settings import load_settings
    from worker.alerts.sink_test import send_test_alert

    trials = send_test_alert(load_settings(config), time.time())
    if as_json:
        print_json(trial._asdict() for trial in trials)
    else:
        print_table(("sink", "result"), [(trial.sink, trial.detail) for trial in trials])
    if not all(trial.ok for trial in trials):
        raise typer.Exit(1)
