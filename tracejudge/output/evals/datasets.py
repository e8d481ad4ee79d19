"""Prints the rows of `verdicts --as-dataset`, and says what was left out."""

from judgecore.errors import UserError
from tracejudge.output.terminal import complain, print_json
from tracejudge.queries.gold_set import VerdictDataset


def print_dataset(dataset: VerdictDataset) -> None:
    if not dataset.rubrics:
        raise UserError("No verdicts match, so there is no data set. `tracejudge status` shows what has arrived.")
    print_json(dataset.rows())
    counts = dataset.counts
    if counts["expired"]:
        complain(f"Left out because the transcript has expired: {counts['expired']:,}.")
    if counts["incomplete"]:
        complain(f"Left out because the trace was cut short or unfinished: {counts['incomplete']:,}.")
    if not counts["written"]:
        raise UserError("None of these verdicts still has a whole transcript, so there is no data set.")
    labelled = f"With a person's label: {counts['labelled']:,}."
    if len(dataset.rubrics) > 1:
        labelled = f"To include people's labels, add --rubric with one of {', '.join(dataset.rubrics)}."
    complain(f"Rows written: {counts['written']:,}. {labelled}")
