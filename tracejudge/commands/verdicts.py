import time
from itertools import islice
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_settings
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import print_json
from tracejudge.queries.parameters import VerdictQuery

_READ_AT_ONCE = 10_000


@with_query_options
def verdicts(
    query: VerdictQuery,
    after: Annotated[
        str | None, typer.Option(metavar="POSITION", help="With --order judged, only what came after this position.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="List at most this many.")] = None,
    as_dataset: Annotated[
        bool, typer.Option("--as-dataset", help="Print their traces as rows for `gate` and `calibrate`.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List stored verdicts, newest trace first."""
    from tracejudge.output.evals.datasets import print_dataset
    from tracejudge.output.verdicts import print_verdicts
    from tracejudge.queries.gold_set import VerdictDataset

    settings, database = open_settings(config)
    pages = query.run(database, settings, time.time(), after, min(limit or _READ_AT_ONCE, _READ_AT_ONCE))
    found = islice((each for listed, _ in pages for each in listed), limit)
    if as_dataset:
        # Any filter but these picks verdicts that do not stand for the whole traffic.
        picked = query != VerdictQuery(rubric=query.rubric, since=query.since, until=query.until, order=query.order)
        with database.read() as connection:
            print_dataset(VerdictDataset(connection, (each.verdict for each in found), hand_picked=picked))
    elif as_json:
        print_json(each.record() for each in found)
    else:
        print_verdicts((each.verdict for each in found), as_json=False, filtered=bool(after) or query != VerdictQuery())
