"""Measures agreement with people's labels before and after a change of rubric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from judgestats.agreement import NO_VERDICT, Ratings, kappa_with_interval, quick_kappa
from judgestats.estimates import Interval
from judgestats.paired import paired_change
from rubrics.rubric import Rubric
from worker.evals.calibration.gold import representative, scale_of
from worker.evals.drafts.subjects import Judgments, StoredSubject, related_groups


@dataclass(frozen=True)
class LabelAgreement:
    """`agreed` and `kappa` are weighted by the traffic that each label stands for, and `errors` is a plain count."""

    errors: int
    agreed: float
    kappa: Interval | None

    def record(self) -> dict[str, Any]:
        return {"errors": self.errors, "agreed": self.agreed, "kappa": self.kappa and self.kappa._asdict()}


@dataclass(frozen=True)
class AgreementChange:
    """`change` is that of `agreed`.

    `hand_picked` of the `n` labels were not drawn by the queue, and `left_out` more were not counted for that reason.
    """

    n: int
    hand_picked: int
    left_out: int
    before: LabelAgreement
    after: LabelAgreement
    fixed: int
    broken: int
    change: Interval

    @property
    def is_gain(self) -> bool:
        """A judge that merely gives the commonest label more often has fewer errors too, but its kappa is zero."""
        return self.change.low > 0 and self.after.kappa is not None and self.after.kappa.low > 0

    def record(self) -> dict[str, Any]:
        parts = {"before": self.before.record(), "after": self.after.record(), "change": self.change._asdict()}
        return vars(self) | parts | {"is_gain": self.is_gain}


def agreement_change(
    subjects: Sequence[StoredSubject], live: Rubric, before: Judgments, draft: Rubric, after: Judgments
) -> AgreementChange | None:
    """An unusable reply under the draft counts as an error. Rubrics with different labels compare by pass and fail."""
    labelled = [
        each for each in subjects if each.label and each.id in after and each.id in before and before[each.id].label
    ]
    if not (counted := representative(labelled)):
        return None
    has_same_labels = list(live.grades) == list(draft.grades)
    classes, ordered = (len(live.grades), scale_of(live).ordered) if has_same_labels else (2, False)

    def number(rubric: Rubric, label: str | None) -> int:
        if label is None:
            return NO_VERDICT
        return list(live.grades).index(label) if has_same_labels else int(rubric.grades[label].passed)

    people = np.array([number(live, each.label) for each in counted], np.int64)
    weights = np.array([each.weight for each in counted])
    right, figures = [], []
    for rubric, judgments in (live, before), (draft, after):
        given = np.array([number(rubric, judgments[each.id].label) for each in counted], np.int64)
        kappa = kappa_with_interval(Ratings(people, given[None], weights, classes, ordered).at_worst(), quick_kappa)
        right.append(agrees := given == people)
        figures.append(LabelAgreement(int((~agrees).sum()), float(np.average(agrees, weights=weights)), kappa))
    differences = right[1].astype(float) - right[0]
    return AgreementChange(
        n=len(counted),
        hand_picked=sum(each.hand_picked for each in counted),
        left_out=len(labelled) - len(counted),
        before=figures[0],
        after=figures[1],
        fixed=int((differences > 0).sum()),
        broken=int((differences < 0).sum()),
        change=paired_change(differences, weights, related_groups(counted)),
    )
