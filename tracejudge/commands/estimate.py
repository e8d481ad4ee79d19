from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_config, parse_time, time_option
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

    from tracejudge.output.costs import print_estimate
    from worker.budget.estimate import estimate_bill
    from worker.failures.allowance import SHARE_OF_BILL

    loaded, database = open_config(config)
    bill = estimate_bill(database, loaded, parse_time("7d") if since is None else since, traces_per_day)
    if as_json:
        fall = bill.visible_fall.record() if bill.visible_fall else None
        print_json(
            asdict(row) | {"usd": row.usd, "failure_modes_usd": row.usd * SHARE_OF_BILL, "visible_fall": fall}
            for row in bill.rows
        )
    else:
        print_estimate(bill, loaded.settings)
