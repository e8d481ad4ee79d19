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
    from tracejudge.output.drift import print_drift
    from tracejudge.queries.drift import gather_drift

    loaded, database = open_config(config)
    review = gather_drift(database, loaded, time.time() if at is None else at)
    if as_json:
        print_json(review.records())
    else:
        print_drift(review)
