"""Measures how far the stored verdicts agree with people's labels, and people with each other. It calls no model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from judgecore.store.calibration import labels
from judgecore.store.calibration.labels import Label, PersonalLabel
from judgecore.verdict import Verdict
from judgestats.agreement import Ratings, kappa_with_interval, quick_kappa, share_agreed
from judgestats.estimates import Interval
from rubrics.rubric import Rubric
from worker.evals.calibration.gold import Scale, first_two_opinions, people_by_subject, representative, scale_of
from worker.evals.calibration.measure import confusion_counts, confusion_shares, false_pass_share, reading_of
from worker.evals.datasets import label_weight


class RatedTwice(NamedTuple):
    """One subject with a person's label and another label, which is the judge's or a second person's."""

    first: str | None
    second: str | None
    weight: float
    hand_picked: bool


@dataclass(frozen=True)
class AgreementFigures:
    """Every figure but `counts` is weighted by the traffic that each of the `n` subjects stands for.

    `hand_picked` of them were not drawn by the queue, and `left_out` more were not counted for that reason.
    """

    n: int
    hand_picked: int
    left_out: int
    kappa: Interval | None
    agreed: float | None
    false_pass: Interval | None
    counts: dict[str, dict[str, int]]
    shares: dict[str, dict[str, float]]

    @property
    def reading(self) -> str | None:
        return self.kappa and reading_of(self.kappa.value)


class JudgeDisagreement(NamedTuple):
    label: Label
    people: list[PersonalLabel]
    verdict: Verdict


class LabellerPair(NamedTuple):
    names: tuple[str, str]
    shared: int
    agreed: int


class JudgeInUse(NamedTuple):
    """`model` gave the first judgment in the newest of the verdicts on these `labels`."""

    model: str | None
    labels: int


@dataclass(frozen=True)
class StoredAgreement:
    """`version` is the rubric version whose verdicts are compared, and `versions` counts the labels that each has.

    `judge_version` is the set of judges that gave those verdicts, and `judges` describes each set under that version.
    `without_verdict` labelled subjects have no such verdict. `disputed` are those on which people differ.
    """

    version: str
    versions: dict[str, int]
    judge_version: str | None
    judges: dict[str, JudgeInUse]
    without_verdict: int
    judge: AgreementFigures
    disagreements: list[JudgeDisagreement]
    people: AgreementFigures
    pairs: list[LabellerPair]
    disputed: int


def stored_agreement(
    connection: Connection, rubric: Rubric, version: str | None = None, judge_version: str | None = None
) -> StoredAgreement:
    """Compares the verdicts of one rubric version and one set of judges, since a blend would describe none of them.

    The default is the present version or, if no labelled subject has a verdict under it, the newest, and its newest
    judges.
    """
    given = {each.trace_id: each for each in labels.combined(connection, rubric.name) if each.label in rubric.grades}
    people = people_by_subject(connection, rubric.name)
    verdicts = [
        verdict
        for verdict in labels.verdicts_on_labelled(connection, rubric.name)
        if verdict.subject_id in given and verdict.final.label in rubric.grades
    ]
    versions = Counter(verdict.rubric_version for verdict in verdicts)
    if version is None or version not in versions:
        version = rubric.version if rubric.version in versions or not verdicts else verdicts[-1].rubric_version

    by_judges = defaultdict(list)
    for verdict in (each for each in reversed(verdicts) if each.rubric_version == version):
        by_judges[verdict.judge_version].append(verdict)
    if judge_version not in by_judges:
        judge_version = next(iter(by_judges), None)
    weights = {
        each.subject_id: label_weight(each.sampling_probability, given[each.subject_id].offer_probability)
        for each in verdicts
    }

    with_judge, disagreements = [], []
    for verdict in by_judges[judge_version] if judge_version else ():
        label = given[verdict.subject_id]
        is_hand_picked = label.offer_probability is None
        with_judge.append(RatedTwice(label.label, verdict.final.label, weights[label.trace_id], is_hand_picked))
        if label.label != verdict.final.label:
            disagreements.append(JudgeDisagreement(label, people[label.trace_id], verdict))

    with_people, shared, agreed = [], Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for subject_id, weight in weights.items():
        named = [each for each in people[subject_id] if each.labeller and each.label in rubric.grades]
        for one, other in combinations(sorted(named, key=lambda each: each.labeller), 2):
            shared[one.labeller, other.labeller] += 1
            agreed[one.labeller, other.labeller] += one.label == other.label
        if opinions := first_two_opinions(named):
            first, second = opinions
            with_people.append(RatedTwice(first.label, second.label, weight, second.offer_probability is None))

    scale = scale_of(rubric)
    return StoredAgreement(
        version=version,
        versions=dict(versions),
        judge_version=judge_version,
        judges={key: JudgeInUse(its[0].first.model, len(its)) for key, its in by_judges.items()},
        without_verdict=len(given) - len(with_judge),
        judge=_figures(with_judge, scale),
        # The judge's most confident errors come first, since no escalation threshold will catch those.
        disagreements=sorted(disagreements, key=lambda each: -(each.verdict.final.confidence or 0)),
        people=_figures(with_people, scale),
        pairs=[LabellerPair(names, count, agreed[names]) for names, count in shared.most_common()],
        disputed=sum(map(is_disputed, people.values())),
    )


def is_disputed(people: Sequence[PersonalLabel]) -> bool:
    return len({each.label for each in people if each.label}) > 1


def _figures(rated: Sequence[RatedTwice], scale: Scale) -> AgreementFigures:
    counted = representative(rated)
    number: dict[str | None, int] = {label: index for index, label in enumerate(scale.labels)}
    ratings = Ratings(
        np.array([number[each.first] for each in counted], np.int64),
        np.array([[number[each.second] for each in counted]], np.int64),
        np.array([each.weight for each in counted]),
        len(scale.labels),
        scale.ordered,
    )
    return AgreementFigures(
        n=len(counted),
        hand_picked=sum(each.hand_picked for each in counted),
        left_out=len(rated) - len(counted),
        kappa=kappa_with_interval(ratings, quick_kappa),
        agreed=share_agreed(ratings),
        false_pass=false_pass_share(ratings, scale),
        counts=confusion_counts(ratings, scale),
        shares=confusion_shares(ratings, scale),
    )
