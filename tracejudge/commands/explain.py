import time

from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import print_json
from tracejudge.queries.parameters import ExplanationQuery


@with_query_options
def explain(query: ExplanationQuery, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Say why a trace or a conversation was or was not judged."""
    from tracejudge.output.verdicts import print_explanation

    loaded, database = open_config(config)
    found = query.run(database, loaded, time.time())
    if as_json:
        print_json(each.record() for each in found)
    else:
        for each in found:
            print_explanation(each)
