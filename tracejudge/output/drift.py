"""Prints the week-over-week comparison for `drift`."""

from collections.abc import Sequence

from tracejudge.output.terminal import print_table, say
from worker.drift import alert_text
from worker.drift.week_over_week import WeekOverWeek


def print_readings(readings: Sequence[WeekOverWeek]) -> None:
    """Segments with too little data are counted and not listed."""
    shown = [each for each in readings if not each.segment or each.state != "insufficient_data"]
    rows = [
        (
            each.rubric,
            each.segment or "overall",
            each.state.replace("_", " "),
            *("" if rate is None else f"{rate:.1%}" for rate in (each.previous, each.current)),
            f"{each.detectable * 100:.0f} points" if each.detectable else "",
            each.cause,
        )
        for each in shown
    ]
    print_table(("rubric", "segment", "state", "week before", "this week", "detectable fall", "cause"), rows)
    for each in readings[:1]:
        say(f"\nThis week is {each.window}. Rates are the pass rates that `report` gives for each week.")
    for each in readings:
        if each.waiting and not each.segment:
            say(
                f"{each.rubric}: sampled traces of these weeks that are waiting for a verdict: {each.waiting:,}. "
                "A day on which many wait is left out of the tests."
            )
    if hidden := len(readings) - len(shown):
        say(f"Segments with too little data to tell: {hidden}. `--json` lists them.")
    if any(each.state == "insufficient_data" and not each.detectable for each in shown):
        say("A comparison needs at least 20 scored verdicts of one rubric version and judge in each of the two weeks.")
    moved_overall = {each.rubric for each in shown if each.change and not each.segment}
    for each in shown:
        if each.change and (each.alert or not each.segment or each.rubric not in moved_overall):
            alert = f" (alert {each.alert})" if each.alert else ""
            say(f"\n{alert_text.title(each.rubric, each.change)}{alert}\n{alert_text.detail(each.change)}")
