"""Prints the week-over-week comparison for `drift`."""

from datetime import UTC, datetime

from tracejudge.output.terminal import print_table, say
from tracejudge.queries.rates.drift import DriftReview
from worker.drift import alert_text
from worker.drift.week_over_week import WeekOverWeek

_MOST_BURSTS = 5


def print_drift(review: DriftReview) -> None:
    """Lists the overall rows and the segments that moved. The other segments are only counted."""
    readings = review.readings
    shown = [each for each in readings if not each.segment or each.change or each.ended_alert]
    rows = [
        (
            each.rubric,
            each.segment or "overall",
            _state(each),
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
        untested = sum(each.state == "insufficient_data" for each in readings if each not in shown)
        say(
            f"Segments that did not move: {hidden - untested}. Segments with too little data to tell: {untested}. "
            "`--json` lists them."
        )
    if any(each.state == "insufficient_data" and not each.detectable for each in shown):
        say("A comparison needs at least 20 scored verdicts of one rubric version and judge in each of the two weeks.")
    moved_overall = {each.rubric for each in shown if each.change and not each.segment}
    for each in shown:
        if each.change and (each.alert or not each.segment or each.rubric not in moved_overall):
            alert = f" (alert {each.alert})" if each.alert else ""
            say(f"\n{alert_text.title(each.rubric, each.change)}{alert}\n{alert_text.detail(each.change)}")
        if ended := each.ended_alert:
            settled = datetime.fromtimestamp(ended.settled_at or 0, UTC)
            how = "The rate was back to normal" if ended.ending == "recovered" else "It was accepted as the new normal"
            say(f"\nAlert {ended.id} has come and gone: {ended.title}. {how} by {settled:%a %d %b, %H:%M} UTC.")
    if review.bursts:
        say("\nBursts in these two weeks, which the tests leave out:")
    for burst in review.bursts[:_MOST_BURSTS]:
        say(burst.summary)


def _state(reading: WeekOverWeek) -> str:
    if reading.ended_alert and reading.state != "drift":
        return f"alert {reading.ended_alert.ending}"
    return reading.state.replace("_", " ")
