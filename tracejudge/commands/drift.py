import time
from typing import Annotated

from tracejudge.commands.options import AsJson, ConfigFile, open_config, time_option
from tracejudge.output.terminal import print_json


def drift(
    at: Annotated[float | None, time_option("The end of the week to compare (default: now).")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Compare a week with the week before. Sends nothing."""
    from tracejudge.output.drift import print_readings
    from worker.drift.week_over_week import compare_weeks
    from worker.reporting.rates import rubrics_in_use

    loaded, database = open_config(config)
    with database.read() as connection:
        rubrics = rubrics_in_use(connection, loaded)
        found = list(compare_weeks(connection, loaded.settings.drift, rubrics, time.time() if at is None else at))
    if as_json:
        print_json(reading.record() for reading in found)
    else:
        print_readings(found)
