from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, parse_time, time_option
from tracejudge.output.terminal import print_json


def estimate(
    since: Annotated[float | None, time_option("Go by the traffic from this time on; the default is 7d.")] = None,
    traces_per_day: Annotated[
        int | None, typer.Option(min=1, help="Scale the observed traffic to this many traces a day.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Estimate the daily bill from the traffic seen so far. Calls no model."""
    from dataclasses import asdict

    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.output.costs import print_estimate
    from worker.budget.estimate import estimate_bill

    loaded = Config.load(config)
    since = parse_time("7d") if since is None else since
    bill = estimate_bill(Database.open(loaded.settings), loaded, since, traces_per_day)
    if as_json:
        print_json(asdict(row) | {"usd": row.usd} for row in bill.rows)
    else:
        print_estimate(bill, loaded.settings)
