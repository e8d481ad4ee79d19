"""Prints why a trace was or was not judged, for `explain`."""

from tracejudge.output.terminal import say
from tracejudge.output.verdicts import print_judgments
from tracejudge.queries.explanation import Explanation


def print_explanation(found: Explanation) -> None:
    say(f"{found.trace_id}: {found.fate}\n{found.detail}")
    for verdict in found.verdicts:
        say(f"\n{verdict.rubric} (version {verdict.rubric_version})")
        print_judgments(verdict)
