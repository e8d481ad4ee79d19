"""Writes the title and the text of a drift alert: what changed, by how much, since when and why."""

from datetime import UTC, datetime

from judgecore.alert import Culprit, RateChange

_COMPARED = {
    "week": "The last 7 days against the 7 before",
    "day": "The last 24 hours against the same weekday in earlier weeks",
    "early_day": "The last 24 hours against the days before",
    "slide": "The last 7 days against three to nine weeks ago",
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
    return f"{rubric} {verb} from {change.previous:.1%} to {change.current:.1%}{where}"


def detail(change: RateChange) -> str:
    began = datetime.fromtimestamp(change.began_at, UTC)
    lines = [
        f"{_COMPARED[change.test]}: {change.size * 100:+.1f} points (± {change.margin * 100:.1f} at 95%) "
        f"in the cheap tier's pass rate, since about {began:%a %d %b, %H:00} UTC.",
        f"Cause: {_CAUSES[change.cause]}.",
        *map(_culprit, change.culprits),
    ]
    if change.waiting:
        lines.append(f"Sampled traces that were still waiting for a verdict, and are left out: {change.waiting:,}.")
    if not change.judge_checked:
        lines.append("The judge control set has not been judged since, so a change in the judge is not ruled out.")
    return "\n".join(lines)


def _culprit(culprit: Culprit) -> str:
    measure = "share of traffic" if culprit.measure == "share" else "pass rate"
    return f"{culprit.name}: {measure} {culprit.previous:.1%} → {culprit.current:.1%}"
