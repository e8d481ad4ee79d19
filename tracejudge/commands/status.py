import time
from contextlib import closing

from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.output.terminal import print_json


def status(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show counts and backlog."""
    from tracejudge.output.status import print_status
    from tracejudge.queries.status import pipeline_status

    loaded, database = open_config(config)
    with closing(database):
        found = pipeline_status(database, loaded, time.time())
    if as_json:
        print_json([found.record()])
    else:
        print_status(found, loaded.settings.budget.usd_per_day)
