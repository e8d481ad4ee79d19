"""Sums up the verdicts of one run of `judge` or `backfill`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from judgecore.prompt import total_usd
from judgecore.store.database import Database
from judgecore.times import HOUR, hour_of
from judgecore.verdict import Verdict
from rubrics.config import Config
from tracejudge.queries.rates.failures import ModeSummary, gather_failures
from worker.reporting.rates import RateEstimate, rates_in_window
from worker.reporting.window import RateWindow


@dataclass(frozen=True)
class RubricRun:
    """The counts are of this run's verdicts. `rate` is the one that `report` gives for the hours of their traces."""

    rubric: str
    passed: int
    failed: int
    unscored: int
    rate: RateEstimate | None


@dataclass(frozen=True)
class RunSummary:
    """`new` counts the verdicts that this run made, and `cost_usd` is their cost, or None if a price is unknown."""

    window: RateWindow
    rubrics: list[RubricRun]
    new: int
    cost_usd: float | None
    commonest_error: str | None
    top_modes: list[ModeSummary]


def summarise_run(
    database: Database, config: Config, verdicts: Iterable[Verdict], started_at: float
) -> RunSummary | None:
    outcomes: dict[tuple[str, str], Counter[bool | None]] = defaultdict(Counter)
    errors: Counter[str] = Counter()
    costs: list[float | None] = []
    earliest, latest = inf, -inf
    for verdict in verdicts:
        outcomes[verdict.rubric, verdict.rubric_version][verdict.final.passed] += 1
        errors.update(filter(None, [verdict.final.error]))
        costs += [verdict.cost_usd] * (verdict.judged_at >= started_at)
        earliest, latest = min(earliest, verdict.traced_at), max(latest, verdict.traced_at)
    if not outcomes:
        return None
    since, until = hour_of(earliest), hour_of(latest) + HOUR
    with database.read() as connection:
        found = rates_in_window(connection, since, until)
    rates = {key: rate for rate in found if (key := rate.evaluator_version[:2]) in outcomes}
    failures = gather_failures(database, config, until, since, detailed=False, rates=list(rates.values()))
    return RunSummary(
        RateWindow(since, until),
        [RubricRun(key[0], own[True], own[False], own[None], rates.get(key)) for key, own in outcomes.items()],
        new=len(costs),
        cost_usd=total_usd(costs),
        commonest_error=max(errors, key=errors.__getitem__, default=None),
        top_modes=failures.top_modes if rates else [],
    )
