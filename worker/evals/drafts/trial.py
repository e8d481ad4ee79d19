"""Judges stored subjects under a draft, and compares the verdicts with the live rubric's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection

from judgecore.store.ingest import samples
from judgecore.store.queues.backfill import is_outdated
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Judgment
from judgestats.mcnemar import p_value_of_drop
from rubrics.rubric import Rubric
from worker.evals.drafts.label_agreement import AgreementChange, agreement_change
from worker.evals.drafts.subjects import StoredSubject, SubjectJudge

# This bounds the search when a draft applies to few of the stored subjects.
_READ_FOR_EACH_WANTED = 50


class TriedSubject(NamedTuple):
    """`before` is None where no live rubric judges the subject. `label` is people's."""

    id: str
    before: Judgment | None
    after: Judgment
    label: str | None
    flipped: bool

    def record(self) -> dict[str, Any]:
        shown = ("label", "passed", "reasoning", "confidence", "tier", "error")
        sides = {"before": self.before, "after": self.after}
        judgments = {side: each and {key: getattr(each, key) for key in shown} for side, each in sides.items()}
        return {"subject_id": self.id, "flipped": self.flipped, "human": self.label} | judgments


@dataclass(frozen=True)
class DraftTrial:
    draft: Rubric
    live: Rubric | None
    subjects: list[TriedSubject]
    agreement: AgreementChange | None

    @property
    def flips(self) -> list[TriedSubject]:
        return [each for each in self.subjects if each.flipped]

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.after.label or "unscored" for each in self.subjects)

    @property
    def stricter(self) -> int:
        return sum((each.after.score or 0) < (each.before.score or 0) for each in self.flips if each.before)

    @property
    def p_value(self) -> float:
        """A judge's own noise flips as many verdicts up as down. This is how often it would be as one-sided."""
        fewer, more = sorted([self.stricter, len(self.flips) - self.stricter])
        return min(2 * p_value_of_drop(more, fewer), 1.0)

    def record(self) -> dict[str, Any]:
        return {
            "rubric": self.draft.name,
            "draft_version": self.draft.version,
            "live_version": self.live and self.live.version,
            "judged": len(self.subjects),
            "counts": self.counts,
            "flips": len(self.flips),
            "stricter": self.stricter,
            "p_value": self.p_value,
            "agreement": self.agreement and self.agreement.record(),
            "subjects": [each.record() for each in self.subjects],
        }


def newest_subjects(connection: Connection, draft: Rubric, live: Rubric | None, last: int) -> list[StoredSubject]:
    """Returns the `last` subjects that the draft applies to, newest first."""

    def applicable() -> Iterator[StoredSubject]:
        for subject_id in samples.newest_ids(connection, draft.scope, last * _READ_FOR_EACH_WANTED):
            for sample in samples.get(connection, [subject_id]).values():
                if (subject := StoredSubject(sample)).is_judged_by(draft) and not is_outdated(connection, sample):
                    yield subject

    subjects = list(islice(applicable(), last))
    if not live:
        return subjects
    # Asking by id alone keeps the database from walking all of the rubric's verdicts.
    found = verdicts.find(connection, verdicts.Filter(trace_ids=[each.id for each in subjects]))
    stored = {verdict.identity: verdict for verdict in found}
    return [replace(each, verdict=stored.get((each.id, live.name, live.version))) for each in subjects]


def try_draft(judge: SubjectJudge, draft: Rubric, live: Rubric | None, subjects: Sequence[StoredSubject]) -> DraftTrial:
    before, after = judge.judge_live(live, subjects) if live else {}, judge.judge(draft, subjects)
    has_same_labels = live is not None and list(live.grades) == list(draft.grades)
    tried = []
    for subject in subjects:
        old, new = before.get(subject.id), after[subject.id]
        differs = old and (old.label != new.label if has_same_labels else old.passed != new.passed)
        tried.append(
            TriedSubject(subject.id, old, new, subject.label, bool(old and old.label and new.label and differs))
        )
    agreement = agreement_change(subjects, live, before, draft, after) if live else None
    return DraftTrial(draft, live, tried, agreement)
