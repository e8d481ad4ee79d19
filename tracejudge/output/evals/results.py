"""Prints the results of `gate`, `compare` and `distill`."""

from collections import Counter
from typing import TYPE_CHECKING

from tracejudge.output.terminal import print_table, say, shorten
from worker.evals.compare import Comparison
from worker.evals.gate import GateResult

if TYPE_CHECKING:
    from worker.judging.distilled.training import Distillation

_FAILURES_SHOWN = 20
_REASONS_SHOWN = 3


def print_gate(result: GateResult) -> None:
    rows = [
        (shorten(item, 40), judgment.label or "unscored", shorten(judgment.reasoning or judgment.error, 300))
        for item, judgment in result.failures.items()
    ]
    if rows:
        print_table(["id", "verdict", "why"], rows[:_FAILURES_SHOWN])
        more = len(rows) - _FAILURES_SHOWN
        say(f"And {more} more, which --json and --junit list.\n" if more > 0 else "")
    for reason, count in Counter(result.skipped.values()).most_common(_REASONS_SHOWN):
        say(f"{count:,} skipped: {shorten(reason, 300)}.")
    say(repr(result))


def print_comparison(result: Comparison) -> None:
    width = min(max(len(pair.id) for pair in result.pairs), 40)
    for pair in result.pairs:
        why = "The orders disagree." if pair.consistent is False else pair.judgment.reasoning or pair.judgment.error
        say(f"{shorten(pair.id, width):{width}}  {pair.winner or 'unscored':8}  {shorten(why, 100)}")
    say(f"\n{result!r}")


def print_distillation(result: "Distillation") -> None:
    # This import loads NumPy, which `gate` and `compare` do not need.
    from tracejudge.output.evals.calibration import percent

    if result.answers:
        print_table(
            ["label", "share of traffic", "wrong (95% interval)", "may be wrong", "used"],
            [
                (each.label, percent(each.share), percent(each.wrong), percent(each.tolerance), each.proven)
                for each in result.answers
            ],
            title=f"On the held-out part of {result.lessons} traces, {result.by_people} of them labelled by people",
        )
    accepted = f"Accepted {result.name}. It will answer about {result.answered:.0%} of judged traces, under audit."
    say(f"Refused. {result.refusal}" if result.refusal else accepted)
