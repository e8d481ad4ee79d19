"""Finds the failure modes that differ between two periods or two variants, which an alert gives as its themes."""

from collections.abc import Mapping

from sqlalchemy import Connection

from judgecore.alert import Example, Period, RateChange, Theme
from judgecore.store.failures import modes, sums
from judgecore.store.failures.sums import FailureScope
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import EvaluatorVersion, series_named
from judgecore.times import hour_of, hour_rounded_up
from judgestats.counts import beyond_chance, z_of_change
from worker.reporting.mode_counts import ModeCounts

_MOST_THEMES = 5
_EXAMPLES = 3

Evidence = tuple[tuple[Theme, ...], tuple[Example, ...]]


def themes_of_change(connection: Connection, rubric: str, change: RateChange, until: float) -> Evidence:
    """Returns the modes that grew with a fall or shrank with a rise, and example traces."""
    evaluator = EvaluatorVersion(rubric, change.rubric_version, change.judge_version)
    evaluators = rollups.sharing_cheap_tier(connection, evaluator)
    segments = dict([series_named(change.segment)]) if change.segment else {}
    began_at = hour_of(change.began_at)
    before = FailureScope(evaluators, change.baseline[0], min(change.baseline[1], began_at), segments)
    after = FailureScope(evaluators, began_at, until, segments)
    return _evidence(connection, {"previous": before, "current": after}, "current" if change.size < 0 else "previous")


def differing_modes(
    connection: Connection,
    rubric: str,
    since: float,
    until: float,
    baseline: Mapping[str, str],
    variant: Mapping[str, str],
) -> Evidence:
    """Returns the modes that are more frequent in the variant's segments. The baseline is the `previous` period."""
    if not (extents := rollups.extents(connection, since, until).get(rubric)):
        return (), ()
    evaluators = rollups.sharing_cheap_tier(connection, extents[0].evaluator_version)
    scope = FailureScope(evaluators, hour_of(since), hour_rounded_up(until), baseline)
    return _evidence(connection, {"previous": scope, "current": scope._replace(segments=variant)}, "current")


def examples_of(
    connection: Connection, scope: FailureScope, period: Period, mode_id: int | None = None, name: str | None = None
) -> list[Example]:
    found = sums.newest(connection, scope, mode_id, _EXAMPLES, steady=True)
    return [Example(verdict.subject_id, period, name) for verdict in found]


def _evidence(connection: Connection, scopes: Mapping[Period, FailureScope], worse: Period) -> Evidence:
    counts = {period: ModeCounts.read(connection, scope) for period, scope in scopes.items()}
    more, fewer = counts[worse], counts["previous" if worse == "current" else "current"]
    names = {mode.id: mode.name for mode in modes.catalogue(connection, scopes[worse].evaluators[0].rubric)}
    tested = names.keys() & more.by_mode.keys() if more.is_testable and fewer.is_testable else set()
    scores = {each: z_of_change(fewer.count([each]), more.count([each])) for each in tested}
    grown = [
        each
        for each in beyond_chance(scores)
        if scores[each] > 0 and more.share_of_failures(each) >= fewer.share_of_failures(each)
    ]
    themes, examples = [], []
    for each in sorted(grown, key=lambda each: fewer.count([each]).rate - more.count([each]).rate)[:_MOST_THEMES]:
        shares = counts["previous"].share_of_failures(each), counts["current"].share_of_failures(each)
        themes.append(Theme(names[each], *shares, each))
        examples += examples_of(connection, scopes[worse], worse, each, names[each])
    for period in reversed(list(scopes)):
        if all(example.period != period for example in examples):
            examples += examples_of(connection, scopes[period], period)
    return tuple(themes), tuple(examples)
