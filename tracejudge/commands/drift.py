import time

from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import print_json
from tracejudge.queries.parameters import DriftQuery


@with_query_options
def drift(query: DriftQuery, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Compare a week with the week before. Sends nothing."""
    from tracejudge.output.drift import print_drift

    loaded, database = open_config(config)
    review = query.run(database, loaded, time.time())
    if as_json:
        print_json(review.records())
    else:
        print_drift(review)
