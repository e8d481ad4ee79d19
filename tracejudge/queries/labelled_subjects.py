"""Gathers what people and the judge said about each labelled trace or conversation."""

from dataclasses import dataclass

from sqlalchemy import Connection

from judgecore.store.calibration import labels
from judgecore.store.calibration.labels import Label, PersonalLabel
from judgecore.trace import Sample
from judgecore.verdict import Verdict
from rubrics.rubric import Rubric
from worker.evals.calibration.gold import people_by_subject
from worker.evals.datasets import label_weight


@dataclass(frozen=True)
class LabelledSubject:
    """`label` is the combined label, and `people` has each person's own, with their notes.

    `verdict` is the scored verdict under the rubric's present version, or else the newest under another.
    """

    label: Label
    people: list[PersonalLabel]
    sample: Sample
    verdict: Verdict | None

    @property
    def hand_picked(self) -> bool:
        """Whether someone chose the subject, so that it is no part of a random sample of the traffic."""
        return self.label.offer_probability is None

    @property
    def weight(self) -> float:
        return label_weight(self.sample.probability, self.label.offer_probability)

    @property
    def conversation_id(self) -> str | None:
        return self.sample.trace.conversation_id


def labelled_subjects(connection: Connection, rubric: Rubric) -> list[LabelledSubject]:
    """Returns the subjects whose combined label is one of the rubric's, oldest first."""
    people = people_by_subject(connection, rubric.name)
    found = labels.verdicts_on_labelled(connection, rubric.name)
    present_last = sorted(found, key=lambda verdict: verdict.rubric_version == rubric.version)
    verdicts = {verdict.subject_id: verdict for verdict in present_last}
    return [
        LabelledSubject(label, people[label.trace_id], sample, verdicts.get(label.trace_id))
        for label, sample in labels.gold(connection, rubric.name)
        if label.label in rubric.grades
    ]
