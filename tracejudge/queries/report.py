"""Gathers the pass rates, calibration and spend of a time window."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.verdicts import rollups
from judgecore.tally import FAILED_TOOL, STRATUM
from rubrics.config import Config
from worker.budget.spending import Spending, spending
from worker.evals.calibration.state import CalibrationState, calibration_state
from worker.reporting.rates import RateEstimate, rates_in_window


@dataclass(frozen=True)
class Report:
    """`since` is rounded down to the hour, because verdicts are summed by the hour."""

    since: float | None
    by: str | None
    rates: list[RateEstimate]
    calibration: dict[str, CalibrationState]
    spend: Spending

    def records(self) -> Iterator[dict[str, Any]]:
        for rate in self.rates:
            calibration = self.calibration.get(rate.evaluator_version.rubric)
            yield rate.record() | {"by": self.by, "calibration": calibration, "spend": self.spend.record()}


def gather_report(
    database: Database, config: Config, since: float | None, until: float | None, by: str | None, now: float
) -> Report:
    since, until = since and max(since, 0), until and max(until, 0)
    if since is not None and until is not None and since >= until:
        raise UserError("--since must be earlier than --until.")
    with database.read() as connection:
        known = {STRATUM, *config.settings.sampling.segment_names, *rollups.dimensions(connection)} - {FAILED_TOOL}
        if by is not None and by not in known:
            raise UserError(f"There is no segment {by!r}. --by takes one of: {', '.join(sorted(known))}.")
        rates = rates_in_window(connection, since, until, by)
    judges, rubrics = config.settings.judges, config.rubrics.items()
    calibration = {name: calibration_state(database, rubric, judges, now) for name, rubric in rubrics}
    first_hour = since and rollups.hour_of(since)
    return Report(first_hour, by, rates, calibration, spending(database, since or 0, until or now))
