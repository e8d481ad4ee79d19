"""Gathers the console's comparison of variants, and the choices that its form offers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS
from judgecore.store.database import Database
from judgecore.store.verdicts.sums import crossed_sums, rollups
from judgecore.tally import STRATUM, TIME_OF_DAY
from rubrics.config import Config
from tracejudge.queries.rates.report import compare_variants
from tracejudge.queries.rates.segments import check_segment_names, segment_names
from worker.reporting.rates import RateEstimate
from worker.reporting.variants import VariantComparison
from worker.reporting.window import RateWindow


@dataclass(frozen=True)
class VariantOverview:
    """`values` are those of the compared segment, busiest first, and `filters` those of each deployment segment."""

    names: list[str]
    values: list[str]
    filters: dict[str, list[str]]
    baseline: str | None
    rows: list[tuple[RateEstimate, VariantComparison | None]]


def gather_variants(
    database: Database,
    config: Config,
    window: RateWindow,
    by: str,
    segments: Mapping[str, str],
    baseline: str,
    now: float,
) -> VariantOverview:
    """The busiest value is the baseline, unless `baseline` is another that has verdicts in the window."""
    breakdown = Breakdown(by, segments)
    with database.read() as connection:
        names = segment_names(connection, config)
        check_segment_names(breakdown, names)
        values = _values(connection, breakdown, window)
        filters = {name: _values(connection, Breakdown(name, {}), window) for name in DEPLOYMENT_SEGMENTS if name != by}
        chosen = baseline if baseline in values else next(iter(values), None)
        rates, found = (
            ([], []) if chosen is None else compare_variants(connection, config, window, breakdown, chosen, now)
        )
    # A stratum goes with the outcome, and two times of day share no hour, so neither is offered.
    names = [name for name in names if name not in (STRATUM, TIME_OF_DAY)]
    return VariantOverview(names, values, filters, chosen, list(zip(rates, found, strict=True)))


def _values(connection: Connection, breakdown: Breakdown, window: RateWindow) -> list[str]:
    traffic: Counter[str] = Counter()
    for latest, *_ in rollups.extents(connection, *window).values():
        by_value = crossed_sums.totals(connection, latest.evaluator_version, breakdown, *window)
        traffic.update({value: round(sums.all_w) for value, sums in by_value.items() if sums.verdicts})
    return [value for value, _ in traffic.most_common()]
