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
from worker.reporting.overturns import Overturns
from worker.reporting.rates import RateEstimate, conversation_rubrics, rates_in_window, rubrics_in_use
from worker.reporting.window import RateWindow


@dataclass(frozen=True)
class Report:
    """`overturns` is for each rubric's whole traffic, whatever `by` is."""

    window: RateWindow
    by: str | None
    rates: list[RateEstimate]
    overturns: dict[str, Overturns]
    most_disagreement: float
    calibration: dict[str, CalibrationState]
    spend: Spending

    def records(self) -> Iterator[dict[str, Any]]:
        for rate in self.rates:
            yield rate.record() | {
                **self.window.record(),
                "by": self.by,
                "overturned": rate.overturns and rate.overturns.record(self.most_disagreement),
                "calibration": self.calibration.get(rate.evaluator_version.rubric),
                "spend": self.spend.record(),
            }


def gather_report(
    database: Database, config: Config, since: float | None, until: float | None, by: str | None, now: float
) -> Report:
    since, until = since and max(since, 0), until and max(until, 0)
    if since is not None and until is not None and since >= until:
        raise UserError("--since must be earlier than --until.")
    window = RateWindow.between(since, now if until is None and since is not None and since < now else until)
    with database.read() as connection:
        known = {STRATUM, *config.settings.sampling.segment_names, *rollups.dimensions(connection)} - {FAILED_TOOL}
        if by is not None and by not in known:
            raise UserError(f"There is no segment {by!r}. --by takes one of: {', '.join(sorted(known))}.")
        rates = rates_in_window(connection, *window, by, of_conversations=conversation_rubrics(config))
        overall = rates_in_window(connection, *window) if by else rates
        rubrics = rubrics_in_use(connection, config)
    overturns = {each.evaluator_version.rubric: each.overturns for each in overall if each.overturns}
    settings = config.settings
    calibration = {name: calibration_state(database, rubric, settings.judges, now) for name, rubric in rubrics.items()}
    spend = spending(database, since or 0, until or now)
    return Report(window, by, rates, overturns, settings.drift.audit_disagreement, calibration, spend)
