"""Writes the title and the text of a drift alert: what changed, by how much, since when and why."""

from collections.abc import Iterator
from datetime import UTC, datetime

from judgecore.alert import Culprit, HeadlineChange, RateChange
from worker.reporting.window import RateWindow

_COMPARED = {
    "week": "The last 7 days against the 7 before",
    "day": "The last 24 hours against the same weekday in earlier weeks",
    "early_day": "The last 24 hours against the days before",
    "slide": "The last 7 days against two to nine weeks ago",
}
_CAUSES = {
    "quality": "quality. The same kinds of traffic score differently",
    "traffic_mix": "traffic mix. The segments' own rates do not explain it; their shares moved",
    "tool_failures": "tool failures. The share of traces with a failed tool moved",
    "judge": "the judge. It scores the fixed judge control set differently too",
}


def title(rubric: str, change: RateChange) -> str:
    where = f" for {change.segment}" if change.segment else ""
    verb = "fell" if change.size < 0 else "rose"
    shown = change.shown
    # The strong tier's corrections can cancel a change in the cheap tier, as when only the cheap judge has changed.
    if shown.size * change.size <= 0:
        return f"{rubric}: the cheap judge's rate {verb}{where}, but the pass rate ({shown.current:.1%}) did not"
    return f"{rubric} {verb} from {shown.previous:.1%} to {shown.current:.1%}{where}"


def detail(change: RateChange) -> str:
    lines = [
        f"{_COMPARED[change.test]}: {_points(change.shown)}, {_onset(change)}.",
        *_basis(change),
        f"Cause: {_CAUSES[change.cause]}.",
        *map(_culprit, change.culprits),
    ]
    if change.waiting:
        lines.append(f"Sampled traces that were still waiting for a verdict, and are left out: {change.waiting:,}.")
    if not change.judge_checked:
        lines.append("The judge control set has not been judged since, so a change in the judge is not ruled out.")
    return "\n".join(lines)


def _onset(change: RateChange) -> str:
    likeliest, *ends = (
        f"{datetime.fromtimestamp(moment, UTC):%a %d %b, %H:00}"
        for moment in (change.began_at, *(change.began_between or ()))
    )
    return f"since about {likeliest} UTC" + (f" (between {' and '.join(ends)})" if ends else "")


def _basis(change: RateChange) -> Iterator[str]:
    """States the two windows, and the cheap tier's own change if the pass rates alone would not prove one."""
    headline = change.headline
    if headline and change.window:
        yield (
            f"Pass rate: {headline.current:.1%} {RateWindow(*change.window)}, "
            f"against {headline.previous:.1%} {RateWindow(*change.baseline)}."
        )
    if not headline or abs(headline.size) <= headline.margin or headline.size * change.size < 0:
        yield f"The change was found in the cheap judge's own rate, which moved by {_points(change)}."


def _points(change: RateChange | HeadlineChange) -> str:
    return f"{change.size * 100:+.1f} points (± {change.margin * 100:.1f} at 95%)"


def _culprit(culprit: Culprit) -> str:
    measure = "share of traffic" if culprit.measure == "share" else "pass rate"
    return f"{culprit.name}: {measure} {culprit.previous:.1%} → {culprit.current:.1%}"
