"""Prints rubrics, for `rubrics list` and `rubrics check`."""

from collections.abc import Iterable
from typing import Any

from rubrics.rubric import Rubric
from tracejudge.output.terminal import print_json, print_table


def print_rubrics(shown: Iterable[Rubric], in_use: Iterable[Rubric], as_json: bool) -> None:
    used = {(rubric.name, rubric.version) for rubric in in_use}
    records: list[dict[str, Any]] = [
        rubric.record() | {"in_use": (rubric.name, rubric.version) in used} for rubric in shown
    ]
    if as_json:
        print_json(records)
        return
    rows = (
        (row["rubric"], row["version"], row["kind"], "yes" * row["in_use"], ", ".join(row["needs"]), row["description"])
        for row in records
    )
    print_table(("rubric", "version", "kind", "in use", "needs", "description"), rows)
