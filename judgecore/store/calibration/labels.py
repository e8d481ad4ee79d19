"""Stores each person's label, and the combined label of each subject and rubric, which is the one that counts.

A combined label has a copy of its transcript, which does not expire.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace

from sqlalchemy import Boolean, Column, Connection, Double, Index, Table, Text, delete, exists, func, select

from judgecore.store.ingest import samples
from judgecore.store.ingest.conversations import ConversationOutcome, ConversationRecord
from judgecore.store.sql import AnyText, Document, hold_lock, metadata, put_rows, unindexed
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.trace import Sample
from judgecore.verdict import Verdict

labels = Table(
    "labels",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("rubric", Text, primary_key=True),
    Column("rubric_version", Text, nullable=False),
    Column("label", Text),
    Column("score", Double),
    Column("passed", Boolean),
    Column("note", AnyText, nullable=False),
    Column("labelled_at", Double, nullable=False),
    Column("offer_probability", Double),
    Column("sample", Document(Sample), nullable=False),
)
personal_labels = Table(
    "personal_labels",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("rubric", Text, primary_key=True),
    Column("labeller", Text, primary_key=True),
    Column("rubric_version", Text, nullable=False),
    Column("label", Text),
    Column("score", Double),
    Column("passed", Boolean),
    Column("note", AnyText, nullable=False),
    Column("labelled_at", Double, nullable=False),
    Column("offer_probability", Double),
    Index(None, "rubric", "labelled_at"),
)
# The subjects that the queue has given to a person, who has not yet answered.
assignments = Table(
    "label_assignments",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("rubric", Text, primary_key=True),
    Column("labeller", Text, primary_key=True),
    Column("rubric_version", Text, nullable=False),
    Column("probability", Double, nullable=False),
    Column("assigned_at", Double, nullable=False),
)


@dataclass(frozen=True, slots=True)
class Label:
    """`label`, `score` and `passed` are None when the person could not tell.

    The queue goes through verdicts in random order and offers each with `offer_probability`, which is higher for
    the rarer outcome. A label therefore stands for traffic in proportion to 1 / (the verdict's sampling
    probability * `offer_probability`). People stop when they like, so only ratios of these weights mean anything.
    A trace that someone chose to label has no `offer_probability`: it is in the gold set, but corrects no rate.
    """

    trace_id: str
    rubric: str
    rubric_version: str
    label: str | None
    score: float | None
    passed: bool | None
    note: str
    labelled_at: float
    offer_probability: float | None = None


@dataclass(frozen=True, slots=True)
class PersonalLabel(Label):
    """`labeller` is empty if no name was given. `labelled_at` is the time of the first answer, not of a correction."""

    labeller: str = ""


_LABEL = [labels.c[field.name] for field in fields(Label)]
_PERSONAL = [personal_labels.c[field.name] for field in fields(PersonalLabel)]


def save(connection: Connection, label: Label, sample: Sample, labeller: str = "") -> None:
    """Replaces this person's earlier label, and works out the combined label again.

    Once the queue has drawn a subject, it keeps that draw's rubric version and probability through every correction
    and second opinion. Only a draw under another version replaces them.
    """
    # Two people who save at once must each see the other's label.
    hold_lock(connection, "labels")
    subject_id, rubric = sample.subject_id, label.rubric
    version, probability = label.rubric_version, label.offer_probability
    earlier = of_trace(connection, subject_id).get(rubric)
    if earlier and earlier.offer_probability and (probability is None or earlier.rubric_version == version):
        version, probability = earlier.rubric_version, earlier.offer_probability

    people = {each.labeller: each for each in by_people(connection, rubric, subject_id)}
    own = replace(PersonalLabel(**asdict(label), labeller=labeller), trace_id=subject_id, rubric_version=version)
    if (before := people.get(labeller)) and before.rubric_version == version:
        offered = before.offer_probability or own.offer_probability
        own = replace(own, labelled_at=before.labelled_at, offer_probability=offered)
    people[labeller] = own
    put_rows(connection, personal_labels, [[getattr(own, column.name) for column in personal_labels.c]])
    connection.execute(delete(assignments).filter_by(trace_id=subject_id, rubric=rubric, labeller=labeller))

    winners = _majority(list(people.values()), version)
    note = "\n".join(each.note for each in winners if each.note)
    result = replace(winners[0], rubric_version=version, note=note, offer_probability=probability)
    row = asdict(result) | {"sample": sample}
    put_rows(connection, labels, [[row[column.name] for column in labels.c]])


def _majority(people: Sequence[PersonalLabel], version: str) -> list[PersonalLabel]:
    """Returns the labels of those who gave the commonest answer. Answers under `version` outrank all others.

    A tie goes to the first answer, because leaving disputed subjects out would leave only the easy ones. An answer
    without a name comes last, since its author cannot change it.
    """
    answered = [each for each in people if each.label]
    voters = [each for each in answered if each.rubric_version == version] or answered or people
    voters = sorted(voters, key=lambda each: (not each.labeller, each.labelled_at))
    [(commonest, _)] = Counter(each.label for each in voters).most_common(1)
    return [each for each in voters if each.label == commonest]


def by_people(connection: Connection, rubric: str, trace_id: str | None = None) -> list[PersonalLabel]:
    """Returns everyone's labels, oldest first, for one subject or for all."""
    query = select(*_PERSONAL).where(personal_labels.c.rubric == rubric).order_by(personal_labels.c.labelled_at)
    if trace_id is not None:
        query = query.where(personal_labels.c.trace_id == trace_id)
    return [PersonalLabel(*row) for row in connection.execute(query)]


def labellers(connection: Connection) -> list[str]:
    """Returns the names of those who have given a label, or have been offered their first subject."""
    return list(connection.scalars(select(personal_labels.c.labeller).union(select(assignments.c.labeller))))


def combined(connection: Connection, rubric: str) -> list[Label]:
    """Returns every combined label, oldest first, including those on which nobody could tell."""
    query = select(*_LABEL).where(labels.c.rubric == rubric).order_by(labels.c.labelled_at)
    return [Label(*row) for row in connection.execute(query)]


def verdicts_on_labelled(connection: Connection, rubric: str) -> list[Verdict]:
    """Returns the scored verdicts on the rubric's labelled subjects, under every version, oldest first."""
    labelled = select(labels.c.trace_id).where(labels.c.rubric == rubric)
    query = select(verdicts.c.verdict).where(verdicts.c.trace_id.in_(labelled), unindexed(verdicts.c.rubric) == rubric)
    found = (verdict for verdict in connection.scalars(query) if verdict.status == "scored")
    return sorted(found, key=lambda verdict: verdict.judged_at)


def of_trace(connection: Connection, trace_id: str) -> dict[str, Label]:
    """Returns the trace's labels by rubric."""
    rows = connection.execute(select(*_LABEL).where(labels.c.trace_id == trace_id))
    return {row.rubric: Label(*row) for row in rows}


def sample_of(connection: Connection, trace_id: str) -> Sample | None:
    """The stored sample or, once that has expired, a label's copy of it."""
    copy = select(labels.c.sample).where(labels.c.trace_id == trace_id).limit(1)
    return samples.get(connection, [trace_id]).get(trace_id) or connection.scalars(copy).first()


def with_transcripts(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Returns the ids for which `sample_of` finds a sample."""
    copies = connection.scalars(select(labels.c.trace_id).where(labels.c.trace_id.in_(trace_ids)))
    return set(copies) | samples.present(connection, trace_ids)


def conversation_of(connection: Connection, key: str) -> ConversationRecord | None:
    """Rebuilds an expired conversation's record from the verdict on its latest labelled revision, which is kept."""
    is_labelled = exists().where(labels.c.trace_id == verdicts.c.trace_id)
    found = connection.scalars(select(verdicts.c.verdict).where(verdicts.c.conversation_key == key, is_labelled))
    revisions = {verdict.conversation.revision: verdict for verdict in found if verdict.conversation}
    if not revisions:
        return None
    verdict = revisions[max(revisions)]
    outcome = ConversationOutcome(
        revision=max(revisions), stratum=verdict.stratum, rate=verdict.sampling_probability, sampled=True
    )
    service = verdict.segments.get("service", "")
    return ConversationRecord(key, service, verdict.conversation_id or "", 0, verdict.traced_at, outcome=outcome)


def requests_of(connection: Connection, rubric: str, trace_ids: Collection[str]) -> dict[str, str]:
    """Returns the request of each labelled subject, by which a person can recognise it in a list."""
    query = select(labels.c.sample).where(labels.c.rubric == rubric, labels.c.trace_id.in_(trace_ids))
    found = connection.scalars(query.execution_options(yield_per=1))
    return {sample.subject_id: sample.trace.transcript.request for sample in found}


def with_verdicts(
    connection: Connection, rubric: str, version: str, since: float, until: float
) -> list[tuple[Verdict, bool, float]]:
    """Returns what corrects a rate: each verdict, whether the person passed it, and its `offer_probability`."""
    # Given a join, SQLite prefers to walk all of the rubric's verdicts in time order.
    same_verdict = (key == labels.c[key.name] for key in verdicts.primary_key)
    verdict = select(verdicts.c.verdict).where(
        *same_verdict, ~verdicts.c.replaced, verdicts.c.traced_at >= since, verdicts.c.traced_at < until
    )
    query = select(verdict.scalar_subquery(), labels.c.passed, labels.c.offer_probability).where(
        labels.c.rubric == rubric,
        labels.c.rubric_version == version,
        labels.c.label.is_not(None),
        labels.c.offer_probability.is_not(None),
    )
    return [(found, passed, offered) for found, passed, offered in connection.execute(query) if found]


def gold(connection: Connection, rubric: str) -> Iterator[tuple[Label, Sample]]:
    """Every answered label with its transcript, oldest first."""
    query = select(*_LABEL, labels.c.sample).where(labels.c.rubric == rubric, labels.c.label.is_not(None))
    for *label, sample in connection.execute(query.order_by(labels.c.labelled_at).execution_options(yield_per=100)):
        yield Label(*label), sample


def count(connection: Connection, rubric: str) -> dict[str | None, int]:
    """Returns how many times each label was given."""
    query = select(labels.c.label, func.count()).where(labels.c.rubric == rubric).group_by(labels.c.label)
    return dict(connection.execute(query.order_by(labels.c.label)).all())
