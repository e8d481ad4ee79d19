"""People's labels as the rows of a gold file."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from judgecore.store.calibration import labels


def gold_records(connection: Connection, rubric: str) -> Iterator[dict[str, Any]]:
    """Judges are shown the whole `transcript`, with any change that is made to the row's other columns."""
    for label, sample in labels.gold(connection, rubric):
        transcript = sample.trace.transcript
        yield {
            "id": label.trace_id,
            "trace_id": label.trace_id,
            "input": transcript.request,
            "output": transcript.answer,
            "human": label.label,
            "note": label.note,
            "sampling_probability": sample.probability,
            "offer_probability": label.offer_probability,
            "transcript": transcript,
        }
