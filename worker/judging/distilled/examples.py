"""Collects the examples on which the distilled judge is trained and tested."""

from array import array
from collections.abc import Collection
from typing import NamedTuple

from judgecore.draw import draw
from judgecore.store.calibration import distilled as store
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.trace import Sample
from judgecore.verdict import Escalation, Verdict
from rubrics.rubric import Rubric
from worker.judging.distilled.features import features_of

MOST_VERDICTS = 20_000
# Verdicts that were stored without their review probability were audited at this share, unless the user set another.
_FORMER_AUDIT_SHARE = 0.02


class TrainingExample(NamedTuple):
    """`weight` is the number of judged traces that it stands for: 0 for one that only a person has judged.

    `group`, in [0, 1), decides its split. Related traces share it, so that none leaks from training into the test.
    """

    features: Collection[int]
    label: str
    weight: float
    group: float


class TrainingExamples(NamedTuple):
    examples: list[TrainingExample]
    audited: int
    unescalated: int
    by_people: int


def gather(database: Database, rubric: Rubric) -> TrainingExamples:
    """The strong tier sees every doubtful trace but only an audit of the rest, so audited traces are weighted up."""
    examples: dict[str, TrainingExample] = {}
    stands_for: dict[str, float] = {}
    oldest = 0.0
    with database.read() as connection:
        for verdict, sample in store.strong_verdicts(connection, rubric.name, rubric.version, MOST_VERDICTS):
            examples[verdict.subject_id] = _example(sample, verdict.final.label or "", 1)
            oldest = verdict.traced_at
            if verdict.escalation == Escalation.AUDIT:
                stands_for[verdict.subject_id] = 1 / audit_probability(verdict)
        unescalated = store.count_unescalated(connection, rubric.name, rubric.version, oldest)
        total = sum(stands_for.values())
        for subject_id, weight in stands_for.items():
            examples[subject_id] = examples[subject_id]._replace(weight=1 + unescalated * weight / total)
        by_people = 0
        for label, sample in labels.gold(connection, rubric.name):
            if label.label and label.label in rubric.grades:
                strong = examples.get(label.trace_id)
                examples[label.trace_id] = _example(sample, label.label, strong.weight if strong else 0)
                by_people += 1
    return TrainingExamples(list(examples.values()), len(stands_for), unescalated, by_people)


def audit_probability(verdict: Verdict) -> float:
    return verdict.review_probability or _FORMER_AUDIT_SHARE


def _example(sample: Sample, label: str, weight: float) -> TrainingExample:
    transcript = sample.trace.transcript
    related_by = (
        [sample.trace.conversation_id] if sample.trace.conversation_id else [transcript.request, transcript.answer]
    )
    # A set of Python integers would take fifteen times the memory.
    return TrainingExample(array("I", features_of(transcript)), label, weight, draw("distil", *related_by))
