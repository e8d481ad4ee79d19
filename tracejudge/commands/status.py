import time

from tracejudge.options import AsJson, ConfigFile
from tracejudge.terminal import print_json


def status(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show counts and backlog."""
    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from tracejudge.overview import overview
    from tracejudge.status_view import print_status, status_record

    settings = load_settings(config)
    database = Database.open(settings)
    counts = overview(database, settings, time.time())
    pulls = []
    if settings.pull:
        # It brings an HTTP client and every dialect with it, which would be a fifth of this command's time.
        from sampler.pull import pull_states

        with database.read() as connection:
            pulls = pull_states(connection, settings)
    if as_json:
        print_json([status_record(counts, pulls, settings)])
    else:
        print_status(counts, pulls, settings)
