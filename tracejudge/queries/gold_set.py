"""Turns people's labels into the rows of a gold file."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from judgecore.store.calibration import labels
from tracejudge.queries.labelled_subjects import people_by_subject


def gold_records(connection: Connection, rubric: str) -> Iterator[dict[str, Any]]:
    """When a row is judged, the judge sees its whole `transcript`, with any edits to the other columns applied."""
    people = people_by_subject(connection, rubric)
    for label, sample in labels.gold(connection, rubric):
        transcript = sample.trace.transcript
        yield {
            "id": label.trace_id,
            "trace_id": label.trace_id,
            "input": transcript.request,
            "output": transcript.answer,
            "human": label.label,
            "note": label.note,
            "people": [
                {"name": each.labeller, "label": each.label, "note": each.note} for each in people[label.trace_id]
            ],
            "sampling_probability": sample.probability,
            "offer_probability": label.offer_probability,
            "transcript": transcript,
        }
