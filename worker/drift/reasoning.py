"""The themes in the reasoning of failing verdicts that came or went with a change, and traces that show them."""

from sqlalchemy import Connection

from judgecore.alert import Change, Example, Period, Theme
from judgecore.store import verdicts
from judgecore.tally import series_named
from judgecore.verdict import Verdict
from judgestats.themes import Reason, grown_groups

_FAILURES_READ = 1000
_MOST_THEMES = 5
_EXAMPLES = 3


def themes_of(
    connection: Connection, rubric: str, change: Change, until: float
) -> tuple[tuple[Theme, ...], tuple[Example, ...]]:
    """For a rise, the themes are those that went away."""
    baseline_since, baseline_until = change.baseline
    previous = _failures(connection, rubric, change, baseline_since, min(baseline_until, change.began_at))
    current = _failures(connection, rubric, change, change.began_at, until)
    falls = change.size < 0
    fewer, more = (previous, current) if falls else (current, previous)
    period: Period = "current" if falls else "previous"
    themes, examples = [], []
    for phrase, small, large, members in grown_groups(_reasons(fewer), _reasons(more))[:_MOST_THEMES]:
        themes.append(Theme(phrase, small, large) if falls else Theme(phrase, large, small))
        examples += [Example(more[place].trace_id, period, phrase) for place in members[:_EXAMPLES]]
    by_period: dict[Period, list[Verdict]] = {"current": current, "previous": previous}
    for period, failures in by_period.items():
        if all(example.period != period for example in examples):
            examples += [Example(verdict.trace_id, period) for verdict in failures[:_EXAMPLES]]
    return tuple(themes), tuple(examples)


def _failures(connection: Connection, rubric: str, change: Change, since: float, until: float) -> list[Verdict]:
    """By the first tier, so that the strong tier's state makes no difference. A distilled judge gives no reasons."""
    segments = dict([series_named(change.segment)]) if change.segment else {}
    wanted = verdicts.Filter(
        rubric=rubric, rubric_version=change.rubric_version, segments=segments, since=since, until=until
    )
    return [each for each in verdicts.first_tier_failures(connection, wanted, _FAILURES_READ) if each.first.reasoning]


def _reasons(failures: list[Verdict]) -> list[Reason]:
    return [Reason(verdict.first.reasoning or "", 1 / verdict.sampling_probability) for verdict in failures]
