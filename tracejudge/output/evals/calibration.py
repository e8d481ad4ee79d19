"""Prints how well the judges agree with people's labels, for `calibrate`."""

from collections.abc import Iterator, Sequence

from judgecore.settings.judges import Escalate
from judgestats.escalation_thresholds import KEPT, Advice
from judgestats.estimates import Interval
from tracejudge.output.terminal import dollars, print_table, say, shorten
from worker.evals.calibration.measure import Measurement
from worker.evals.calibration.run import Calibration

_NONE = "-"


def percent(share: Interval | float | None) -> str:
    return _number(share, ".1%")


def _number(value: Interval | float | None, form: str = ".3f") -> str:
    if isinstance(value, Interval):
        return f"{value.value:{form}} ({value.low:{form}} to {value.high:{form}})"
    return _NONE if value is None else f"{value:{form}}"


def print_calibration(result: Calibration, rule: Escalate, most_disagreements: int) -> None:
    """The long tables come first, so that the result is what stays on the screen."""
    lines = list(result.lines.values())
    cascade = result.lines["cascade"]
    if shown := cascade.disagreements[:most_disagreements]:
        print_table(
            ["id", "person", "judge", "confidence", "judge's reasoning", "person's note"],
            [
                (shorten(item, 40), human, label or "unscored", confidence, shorten(reasoning, 400), shorten(note, 200))
                for item, human, label, confidence, reasoning, note in shown
            ],
            title=f"Where the cascade disagrees, most confident first: {len(shown)} of {len(cascade.disagreements)}",
        )
        say()
    _print_confusion(lines, result.is_weighted)
    if result.advice:
        say()
        _print_advice(result.advice, result.lines["strong"], rule)
    say()
    print_table(
        ["", *result.lines],
        [(name, *cells) for name, cells in _rows(lines) if set(cells) != {_NONE}],
        title=f"{result.rubric.name}, version {result.rubric.version}, with 95% intervals",
    )
    say()
    for first, second, count, kappa in result.among_people:
        say(f"Annotators {first} and {second} agree with each other at kappa {kappa:.3f}, on {count} items.")
    if result.spent_usd:
        say(f"This run cost {dollars(result.spent_usd)}.")


def _print_confusion(lines: Sequence[Measurement], is_weighted: bool) -> None:
    def cells(line: Measurement, person: str) -> Iterator[str | int]:
        for judged, count in line.confusion[person].items():
            yield f"{count} ({line.weighted_confusion[person][judged]:.2%})" if is_weighted else count

    print_table(
        ["judge", "person said", *(f"judged {label}" for label in lines[0].confusion)],
        [(line.judge, person, *cells(line, person)) for line in lines for person in line.confusion],
        title="Confusion matrix: items (share of traffic)" if is_weighted else "Confusion matrix",
    )
    if is_weighted:
        say("Some kinds of trace are labelled more often than they occur, so each label is weighted by the traffic")
        say("that it stands for. Kappa and the other figures come from the shares, not from the counts.")
    if any(line.unweighted_kappa is not None for line in lines):
        say("Weighted kappa counts a near miss as a small error. Unweighted kappa counts every miss alike.")
    if any(line.position for line in lines):
        say("The matrix gives the kappa with orders combined. The main kappa is the mean of the two orders' own.")


def _rows(lines: Sequence[Measurement]) -> Iterator[tuple[str, list[str]]]:
    positions = [line.position for line in lines]
    weighted = any(line.unweighted_kappa is not None for line in lines)
    yield "model", [", ".join(line.models) or "code" for line in lines]
    yield "items", [str(line.n) for line in lines]
    yield "unscored", [str(line.unscored or _NONE) for line in lines]
    yield "escalated", [str(line.escalated or _NONE) for line in lines]
    yield "weighted kappa" if weighted else "kappa", [_number(line.kappa) for line in lines]
    yield "unweighted kappa", [_number(line.unweighted_kappa) for line in lines]
    yield "Pearson", [_number(line.pearson) for line in lines]
    yield "kappa, orders combined", [_number(each and each.kappa_both_orders) for each in positions]
    yield "agreement", [percent(line.agreement) for line in lines]
    yield "false passes", [percent(line.false_pass) for line in lines]
    yield "bias to long answers", [_number(line.length_bias, "+.2f") for line in lines]
    yield "same in both orders", [percent(each and each.consistent) for each in positions]
    yield "first answer wins", [percent(each and each.first_wins) for each in positions]
    yield "reading", [line.reading or _NONE for line in lines]


def _print_advice(advice: Advice, strong: Measurement, rule: Escalate) -> None:
    rows = [
        (
            f"{threshold:g}{' (in use)' * (threshold == rule.confidence_below)}",
            percent(share),
            percent(cost),
            _number(kappa),
        )
        for threshold, (kappa, share, cost) in advice.table.items()
    ]
    alone = ("strong alone", percent(1), percent(1), _number(strong.kappa and strong.kappa.value))
    print_table(["confidence_below", "escalated", "cost", "kappa"], [*rows, alone], title="Escalation thresholds")
    say()
    if advice.threshold is None:
        say(f"No threshold keeps {KEPT:.0%} of the strong judge's kappa at a lower cost.")
        say("Put the strong model, or a better cheap one, under judges.cheap.")
        return
    kappa, share, cost = advice.held_out
    say(
        f"Recommended: judges.escalate.confidence_below: {advice.threshold:g}, "
        f"the cheapest that keeps {KEPT:.0%} of the strong judge's kappa."
    )
    price = "" if cost is None else f", at {cost:.0%} of its cost"
    say(f"Cross-validated, choosing this way gives kappa {kappa:.3f} and escalates {share:.0%}{price}.")
    if strong.kappa and kappa < KEPT * strong.kappa.value:
        say(f"That is short of {KEPT:.0%}, so the choice is partly luck: take a higher threshold, or label more.")
    say("Live traffic also has a share of its verdicts reviewed by the strong tier, which these costs leave out.")
