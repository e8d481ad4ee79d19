"""Prices and judges stored traces and conversations under any rubric, with the data set judge."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from judgecore.fingerprint import request_fingerprint
from judgecore.settings import Settings
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.trace import Sample
from judgecore.verdict import Escalation, Judgment, Verdict
from judgestats.paired import linked_groups
from rubrics.rubric import Rubric
from worker.budget.estimate import JudgingCost, escalated_share
from worker.evals.dataset_judge import DatasetJudge, ProgressBar
from worker.evals.datasets import DatasetItem, label_weight
from worker.judging.evaluator import Evaluator
from worker.judging.tiers import cascade_version

# The judgments are keyed by subject id.
Judgments = dict[str, Judgment]


@dataclass(frozen=True)
class StoredSubject:
    """`verdict` is the live rubric's. The fields after it describe people's label, if there is one."""

    sample: Sample
    verdict: Verdict | None = None
    label: str | None = None
    note: str = ""
    weight: float = 1.0
    hand_picked: bool = False

    @property
    def id(self) -> str:
        return self.sample.subject_id

    def is_judged_by(self, rubric: Rubric) -> bool:
        trace = self.sample.trace
        return not trace.flaw and not rubric.skips(trace.transcript, self.sample.segments)


def labelled_subjects(connection: Connection, rubric: Rubric) -> list[StoredSubject]:
    """Returns the subjects whose combined label is one of the rubric's, oldest first."""
    found = labels.verdicts_on_labelled(connection, rubric.name)
    verdicts = {each.subject_id: each for each in found if each.rubric_version == rubric.version}
    return [
        StoredSubject(
            sample,
            verdicts.get(label.trace_id),
            label.label,
            label.note,
            label_weight(sample.probability, label.offer_probability),
            hand_picked=label.offer_probability is None,
        )
        for label, sample in labels.gold(connection, rubric.name)
        if label.label in rubric.grades
    ]


def related_groups(subjects: Sequence[StoredSubject]) -> list[int]:
    """Subjects that share a conversation, a user or a request get the same number, since they are not independent."""
    keys = []
    for trace in (subject.sample.trace for subject in subjects):
        # A later turn such as "yes" says nothing about what was asked, so a conversation goes by its opening.
        opening = next((said.text for said in trace.transcript.history if said.role == "user"), None)
        request = request_fingerprint(opening or trace.transcript.request)
        shared = {"conversation": trace.conversation_id, "user": trace.user_id, "request": request}
        keys.append([key for key in shared.items() if key[1]])
    return linked_groups(keys)


@dataclass(frozen=True)
class RunPrice:
    """`most_usd` is the price if every verdict is escalated. Calls to the `unpriced_models` are in neither figure."""

    likely_usd: float = 0.0
    most_usd: float = 0.0
    unpriced_models: frozenset[str] = frozenset()

    def __add__(self, other: "RunPrice") -> "RunPrice":
        models = self.unpriced_models | other.unpriced_models
        return RunPrice(self.likely_usd + other.likely_usd, self.most_usd + other.most_usd, models)


@dataclass
class SubjectJudge:
    """`spent_usd` adds up what was paid, and is None once a call's price is unknown."""

    settings: Settings
    database: Database
    progress: ProgressBar
    spent_usd: float | None = 0.0

    def price(self, rubric: Rubric, subjects: Iterable[StoredSubject]) -> RunPrice:
        cost, evaluator = JudgingCost(), Evaluator(rubric, self.settings.judges)

        async def add_all() -> None:
            for subject in subjects:
                await cost.add(evaluator, subject.sample, batch=False)

        asyncio.run(add_all())
        with self.database.read() as connection:
            share = escalated_share(connection, rubric, evaluator.judges)
        return RunPrice(cost.total_usd(share), cost.total_usd(1), frozenset(cost.unpriced_models))

    def judge(self, rubric: Rubric, subjects: Iterable[StoredSubject]) -> Judgments:
        """Leaves out the subjects that the rubric does not apply to."""
        items = [
            DatasetItem(each.id, each.id, each.sample.trace.transcript, trace_id=each.id)
            for each in subjects
            if each.is_judged_by(rubric)
        ]
        if not items:
            return {}
        judge = DatasetJudge(self.settings, self.database, rubric, self.progress, self.add_spent)
        results = judge.judge(items, ["cascade"])
        return {item.id: result.judgment for item, result in zip(items, results.by_judge["cascade"], strict=True)}

    def add_spent(self, usd: float | None) -> None:
        self.spent_usd = None if usd is None or self.spent_usd is None else self.spent_usd + usd

    def price_live(self, live: Rubric, subjects: Sequence[StoredSubject]) -> RunPrice:
        return self.price(live, (each for each in subjects if not self._stored(live, each)))

    def judge_live(self, live: Rubric, subjects: Sequence[StoredSubject]) -> Judgments:
        """Calls the judges only for the subjects whose stored verdict cannot be compared with a draft's."""
        stored = {each.id: judgment for each in subjects if (judgment := self._stored(live, each))}
        return stored | self.judge(live, (each for each in subjects if each.id not in stored))

    def _stored(self, live: Rubric, subject: StoredSubject) -> Judgment | None:
        """A change of judge, or a spot check by the strong tier, must not pass for an effect of the draft."""
        verdict, versions = subject.verdict, (live.version, cascade_version(live, self.settings.judges))
        if not verdict or verdict.status != "scored" or (verdict.rubric_version, verdict.judge_version) != versions:
            return None
        is_spot_check = verdict.escalation in (Escalation.AUDIT, Escalation.BOTTOM_SHARE)
        return verdict.first if is_spot_check else verdict.final
