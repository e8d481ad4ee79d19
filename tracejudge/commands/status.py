import time
from contextlib import closing

from judgecore.runtime import collect_garbage_rarely
from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json


def status(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show counts and backlog."""
    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.output.status import print_status, status_record
    from tracejudge.queries.status import pipeline_status

    # Else the interpreter spends a sixth of this command's time collecting, at exit, all that was just imported.
    collect_garbage_rarely()
    loaded = Config.load(config)
    settings = loaded.settings
    with closing(Database.open(settings)) as database:
        counts = pipeline_status(database, loaded, time.time())
        pulls = []
        if settings.pull:
            # It brings an HTTP client and every dialect with it, which is slow to import.
            from sampler.pull import pull_states

            with database.read() as connection:
                pulls = pull_states(connection, settings)
    if as_json:
        print_json([status_record(counts, pulls, database)])
    else:
        print_status(counts, pulls, database, settings)
