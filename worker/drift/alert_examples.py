"""Clusters the judge's reasons for failing verdicts, to show which kinds of failure came or went with a change."""

from sqlalchemy import Connection

from judgecore.alert import Example, Period, RateChange, Theme
from judgecore.store.verdicts import rollups, verdicts
from judgecore.tally import EvaluatorVersion, Tally, series_named
from judgecore.verdict import Verdict
from judgestats.themes import Reason, grown_groups

_FAILURES_READ = 1000
_MOST_THEMES = 5
_EXAMPLES = 3


def themes_of(
    connection: Connection, rubric: str, change: RateChange, until: float
) -> tuple[tuple[Theme, ...], tuple[Example, ...]]:
    """Returns the themes that grew with a fall or shrank with a rise, and example traces."""
    before, after = (change.baseline[0], min(change.baseline[1], change.began_at)), (change.began_at, until)
    previous, current = (_failures(connection, rubric, change, *window) for window in (before, after))
    falls = change.size < 0
    fewer, more = (previous, current) if falls else (current, previous)
    period: Period = "current" if falls else "previous"
    # If the other period had failures but their reasoning is not stored, every theme would wrongly seem new.
    is_comparable = bool(fewer) or _all_passed(connection, rubric, change, *(before if falls else after))
    groups = grown_groups(_reasons(fewer), _reasons(more)) if is_comparable else []
    themes, examples = [], []
    for phrase, small, large, members in groups[:_MOST_THEMES]:
        themes.append(Theme(phrase, small, large) if falls else Theme(phrase, large, small))
        examples += [Example(more[index].subject_id, period, phrase) for index in members[:_EXAMPLES]]
    by_period: dict[Period, list[Verdict]] = {"current": current, "previous": previous}
    for period, failures in by_period.items():
        if all(example.period != period for example in examples):
            examples += [Example(verdict.subject_id, period) for verdict in failures[:_EXAMPLES]]
    return tuple(themes), tuple(examples)


def _failures(connection: Connection, rubric: str, change: RateChange, since: float, until: float) -> list[Verdict]:
    """Reads the cheap tier's failures, since the drift tests use that tier, and keeps those that give a reason."""
    segments = dict([series_named(change.segment)]) if change.segment else {}
    wanted = verdicts.Filter(
        rubric=rubric, rubric_version=change.rubric_version, segments=segments, since=since, until=until
    )
    return [each for each in verdicts.cheap_tier_failures(connection, wanted, _FAILURES_READ) if each.first.reasoning]


def _all_passed(connection: Connection, rubric: str, change: RateChange, since: float, until: float) -> bool:
    dimension, value = series_named(change.segment)
    evaluator = EvaluatorVersion(rubric, change.rubric_version, change.judge_version)
    parts = (
        rollups.totals(connection, each, dimension, since, until).get(value, Tally())
        for each in rollups.sharing_cheap_tier(connection, evaluator)
    )
    # Every verdict weighs at least 1, so less failed weight than this is only rounding error.
    return sum(sums.first_w - sums.first_pass_w for sums in parts) < 0.5


def _reasons(failures: list[Verdict]) -> list[Reason]:
    return [Reason(verdict.first.reasoning or "", 1 / verdict.sampling_probability) for verdict in failures]
