"""Gathers the pass rates, calibration and spend of a time window, and compares variants with a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.verdicts.sums import crossed_sums
from rubrics.config import Config
from tracejudge.queries.rates.segments import check_segment_names, segment_names
from tracejudge.queries.verdicts.feedback import UserDisagreement, user_disagreement
from worker.budget.spending import Spending, spending
from worker.evals.calibration.state import CalibrationState, calibration_state
from worker.reporting.overturns import Overturns
from worker.reporting.rates import RateEstimate, conversation_rubrics, rates_in_window, rubrics_in_use
from worker.reporting.variants import LikeTraffic, VariantComparison
from worker.reporting.window import RateWindow

_VALUES_NAMED = 10


@dataclass(frozen=True)
class Report:
    """`overturns` are for each rubric's whole traffic, and `feedback` for all of it in `segments`, whatever `by` is.

    `comparisons` has an entry for each rate, which is None for the baseline's own and where no baseline was given.
    `uncombined` counts each rubric's verdicts that these rates lack, since only single segments' sums have them.
    `edited` names the rubrics whose rates are of another version than the configured one.
    """

    window: RateWindow
    by: str | None
    segments: Mapping[str, str]
    baseline: str | None
    rates: list[RateEstimate]
    comparisons: Sequence[VariantComparison | None]
    uncombined: dict[str, int]
    overturns: dict[str, Overturns]
    most_disagreement: float
    calibration: dict[str, CalibrationState]
    spend: Spending
    feedback: dict[str, UserDisagreement]
    edited: list[str]

    def records(self) -> Iterator[dict[str, Any]]:
        not_compared = {"baseline": self.baseline} | dict.fromkeys(VariantComparison("").record())
        for rate, comparison in zip(self.rates, self.comparisons, strict=True):
            feedback = self.feedback.get(rate.evaluator_version.rubric)
            yield rate.record() | {
                **self.window.record(),
                "by": self.by,
                **({} if self.baseline is None else not_compared),
                **(comparison.record() if comparison else {}),
                "uncombined": self.uncombined.get(rate.evaluator_version.rubric, 0),
                "overturned": rate.overturns and rate.overturns.record(self.most_disagreement),
                "calibration": self.calibration.get(rate.evaluator_version.rubric),
                "feedback": feedback and feedback.record(),
                "spend": self.spend.record(),
            }


def gather_report(
    database: Database,
    config: Config,
    since: float | None,
    until: float | None,
    by: str | None,
    now: float,
    segments: Mapping[str, str] | None = None,
    baseline: str | None = None,
) -> Report:
    """`by` may name several segments with commas between them, and `baseline` is a value of the last."""
    since, until = since and max(since, 0), until and max(until, 0)
    if since is not None and until is not None and since >= until:
        raise UserError("`since` must be earlier than `until`.")
    window = RateWindow.between(since, now if until is None and since is not None and since < now else until)
    breakdown, of_conversations = Breakdown(by or "", segments or {}), conversation_rubrics(config)
    with database.read() as connection:
        check_segment_names(breakdown, segment_names(connection, config))
        if baseline is None:
            rates = rates_in_window(connection, *window, by, of_conversations=of_conversations, segments=segments)
            comparisons: Sequence[VariantComparison | None] = [None] * len(rates)
        else:
            rates, comparisons = compare_variants(connection, config, window, breakdown, baseline, now)
        overall = rates_in_window(connection, *window) if breakdown.names else rates
        uncombined = {
            each.evaluator_version.rubric: crossed_sums.uncombined(connection, each.evaluator_version, *window)
            for each in overall
            if len(breakdown.names) > 1 or baseline is not None
        }
        rubrics = rubrics_in_use(connection, config)
        feedback = user_disagreement(connection, rubrics, window, segments)
    overturns = {each.evaluator_version.rubric: each.overturns for each in overall if each.overturns}
    settings = config.settings
    calibration = {name: calibration_state(database, rubric, settings.judges, now) for name, rubric in rubrics.items()}
    spend = spending(database, since or 0, until or now)
    versions = {each.evaluator_version.rubric: each.evaluator_version.rubric_version for each in rates}
    edited = [name for name, rubric in config.rubrics.items() if versions.get(name, rubric.version) != rubric.version]
    shown = (window, by, breakdown.segments, baseline, rates, comparisons, uncombined)
    return Report(*shown, overturns, settings.drift.audit_disagreement, calibration, spend, feedback, edited)


def compare_variants(
    connection: Connection, config: Config, window: RateWindow, breakdown: Breakdown, baseline: str, now: float
) -> tuple[list[RateEstimate], list[VariantComparison | None]]:
    """Returns the rates and the comparison of each. A filter on the compared segment picks the one value to compare."""
    if not breakdown.by:
        raise UserError("`baseline` needs the segment to compare. Name it with `by`, such as version.")
    compared, segments = breakdown.by_names[-1], dict(breakdown.segments)
    only = segments.pop(compared, None)
    rates = rates_in_window(connection, *window, breakdown.by, None, conversation_rubrics(config), segments)
    known = list(dict.fromkeys(rate.segments[compared] for rate in rates))
    for value in baseline, only:
        if value is not None and value not in known:
            others = f"Those that have are: {', '.join(known[:_VALUES_NAMED])}" if known else f"No {compared} has any"
            raise UserError(f"The {compared} {value!r} has no verdicts in this window and these segments. {others}.")
    rates = [rate for rate in rates if only is None or rate.segments[compared] in (baseline, only)]
    traffic = {
        evaluator: LikeTraffic(connection, evaluator, compared, [baseline], segments, window)
        for evaluator in {rate.evaluator_version for rate in rates}
    }
    by_segments = {(rate.evaluator_version, *rate.segments.values()): rate for rate in rates}

    def comparison(rate: RateEstimate) -> VariantComparison | None:
        other = by_segments.get((rate.evaluator_version, *(rate.segments | {compared: baseline}).values()))
        if other is None:
            return VariantComparison(baseline)
        end = min(window.until or now, now)
        return None if other is rate else traffic[rate.evaluator_version].compare(rate, other, end)

    return rates, list(map(comparison, rates))
