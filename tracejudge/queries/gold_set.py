"""Turns stored traces and conversations into the rows that `gate` and `calibrate` read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.store.calibration import labels
from judgecore.store.calibration.labels import Label, PersonalLabel
from judgecore.store.ingest import samples
from judgecore.trace import Sample
from judgecore.verdict import Verdict
from worker.evals.calibration.gold import first_two_opinions, people_by_subject
from worker.evals.chat_export import chat_messages, chat_tools
from worker.evals.datasets import MAX_ITEMS

_TRANSCRIPTS_AT_ONCE = 25


def gold_records(connection: Connection, rubric: str) -> Iterator[dict[str, Any]]:
    people = people_by_subject(connection, rubric)
    for label, sample in labels.gold(connection, rubric):
        yield dataset_row(sample, label, people[label.trace_id])


def dataset_row(sample: Sample, label: Label | None = None, people: Sequence[PersonalLabel] = ()) -> dict[str, Any]:
    """When a row is judged, the judge sees its whole `transcript`, with any edits to the other columns applied."""
    transcript = sample.trace.transcript
    return {
        "id": sample.subject_id,
        "trace_id": sample.subject_id,
        "input": transcript.request,
        "output": transcript.answer,
        "human": label and label.label,
        "note": label.note if label else "",
        "people": [{"name": each.labeller, "label": each.label, "note": each.note} for each in people],
        "annotators": [each.label for each in first_two_opinions(people)],
        "sampling_probability": sample.probability,
        "offer_probability": label and label.offer_probability,
        "messages": chat_messages(transcript),
        "tools": chat_tools(transcript),
        "transcript": transcript,
    }


class VerdictDataset:
    """Has one row for each trace or conversation among the verdicts. `counts` is filled in as the rows are read.

    A label answers one rubric's question, so rows carry labels only if all the verdicts are of one rubric.
    `hand_picked` rows were chosen by a filter, and so are no random sample even if the queue drew their labels.
    """

    def __init__(self, connection: Connection, verdicts: Iterable[Verdict], hand_picked: bool) -> None:
        self._connection, self._hand_picked = connection, hand_picked
        self._verdicts: dict[str, list[dict[str, Any]]] = {}
        for verdict in verdicts:
            said = {"rubric": verdict.rubric, "label": verdict.final.label, "reasoning": verdict.final.reasoning}
            self._verdicts.setdefault(verdict.subject_id, []).append(said)
            if len(self._verdicts) > MAX_ITEMS:
                raise UserError(f"A data set holds at most {MAX_ITEMS:,} rows. Add --limit, --since or another filter.")
        self.rubrics = sorted({each["rubric"] for its in self._verdicts.values() for each in its})
        self.counts: Counter[str] = Counter()

    def rows(self) -> Iterator[dict[str, Any]]:
        connection, rubric = self._connection, self.rubrics[0] if len(self.rubrics) == 1 else ""
        combined = {label.trace_id: label for label in labels.combined(connection, rubric)}
        people = people_by_subject(connection, rubric)
        for subject_ids in chunks(self._verdicts, _TRANSCRIPTS_AT_ONCE):
            kept, stored = labels.with_transcripts(connection, subject_ids), samples.get(connection, subject_ids)
            self.counts["expired"] += len(subject_ids) - len(kept)
            for subject_id in filter(kept.__contains__, subject_ids):
                sample = stored.get(subject_id) or labels.sample_of(connection, subject_id)
                if not sample or sample.trace.flaw:
                    self.counts["incomplete" if sample else "expired"] += 1
                    continue
                row = dataset_row(sample, combined.get(subject_id), people[subject_id])
                self.counts.update(written=1, labelled=bool(row["human"]))
                row |= {"offer_probability": None} if self._hand_picked else {}
                yield row | {"verdicts": self._verdicts[subject_id]}
