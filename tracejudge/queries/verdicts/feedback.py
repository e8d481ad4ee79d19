"""Puts users' feedback beside verdicts, and measures how often the two disagree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.feedback import Feedback
from judgecore.store.ingest import feedback
from judgecore.store.ingest.conversations import LONGEST_ID
from judgecore.store.verdicts import rated, verdicts
from judgecore.store.verdicts.rated import FeedbackFilter, RatedSums
from judgecore.verdict import Verdict
from judgecore.wording import counted, rate_with_interval
from judgestats.estimates import Interval, Sums, weighted_mean
from rubrics.rubric import Rubric
from worker.reporting.window import RateWindow

_VERDICTS_AT_ONCE = 200


@dataclass(frozen=True)
class UserDisagreement:
    """Weighted shares of the traffic with feedback. `verdicts` is the number that they rest on."""

    verdicts: int
    disagreement: Interval
    thumbs_down_passed: Interval | None
    thumbs_up_failed: Interval | None

    def record(self) -> dict[str, Any]:
        return {name: value._asdict() if isinstance(value, Interval) else value for name, value in vars(self).items()}

    @property
    def summary(self) -> str:
        sides = [(self.thumbs_down_passed, "passes", "thumbs-downs"), (self.thumbs_up_failed, "fails", "thumbs-ups")]
        each_side = " and ".join(f"{verb} {side.value:.0%} of the {noun}" for side, verb, noun in sides if side)
        return (
            f"Users and the judge disagree on {rate_with_interval(self.disagreement)} of the traffic with "
            f"feedback, weighted from {counted(self.verdicts, 'verdict')}. The judge {each_side}."
        )


def user_disagreement(
    connection: Connection, rubrics: Mapping[str, Rubric], window: RateWindow, segments: Mapping[str, str] | None = None
) -> dict[str, UserDisagreement]:
    """Has an entry for each rubric whose present version has judged something with feedback."""
    rows, found = list(rated.sums(connection, *window, segments or {})), {}
    for name, rubric in rubrics.items():
        own = [row for row in rows if (row.rubric, row.rubric_version) == (name, rubric.version)]
        if overall := _disagreeing_share(own, rubric):
            down, up = ([row for row in own if row.value == value] for value in ("down", "up"))
            sides = _disagreeing_share(down, rubric), _disagreeing_share(up, rubric)
            found[name] = UserDisagreement(sum(row.verdicts for row in own), overall, *sides)
    return found


def _disagreeing_share(rows: Sequence[RatedSums], rubric: Rubric) -> Interval | None:
    if not rows:
        return None
    differing = [row for row in rows if rubric.grades[row.label].passed == (row.value == "down")]
    (weight, weight2), (value, value2) = (
        (sum(row.weight for row in group), sum(row.weight2 for row in group)) for group in (rows, differing)
    )
    return weighted_mean(Sums(weight, weight2, value, value2, value2))


def feedback_about(
    connection: Connection, trace_ids: Sequence[str], conversation_id: str | None = None
) -> list[Feedback]:
    """Returns the feedback on the conversation as a whole, and then that on each of the traces, in their order."""
    on_whole = feedback.of_conversations(connection, [conversation_id]) if conversation_id else {}
    on_traces = feedback.of_traces(connection, trace_ids)
    return [*on_whole.values(), *(on_traces[trace_id] for trace_id in trace_ids if trace_id in on_traces)]


def with_feedback(connection: Connection, found: Iterable[Verdict]) -> Iterator[Verdict]:
    """A verdict on a conversation gets the feedback on the whole of it, and not that on a turn."""
    for chunk in chunks(found, _VERDICTS_AT_ONCE):
        on_traces = feedback.of_traces(connection, [each.trace_id for each in chunk])
        on_whole = feedback.of_conversations(
            connection, [each.conversation_id or "" for each in chunk if each.conversation]
        )
        for verdict in chunk:
            name = (verdict.conversation_id or "")[:LONGEST_ID]
            given = on_whole.get(name) if verdict.conversation else on_traces.get(verdict.trace_id)
            yield replace(verdict, feedback=given) if given else verdict


def find_with_feedback(
    connection: Connection, wanted: verdicts.Filter, kind: FeedbackFilter | None, limit: int | None
) -> Iterator[Verdict]:
    """Lists verdicts with their feedback, newest trace first. With `kind`, it lists only those that have that kind."""
    if kind:
        return islice(rated_verdicts(connection, wanted, kind), limit)
    return with_feedback(connection, verdicts.find(connection, wanted, limit))


def rated_verdicts(connection: Connection, wanted: verdicts.Filter, kind: FeedbackFilter) -> Iterator[Verdict]:
    """Yields the matching verdicts that have this kind of feedback, with it, and the newest trace first."""
    subject_ids = rated.subject_ids(connection, kind, wanted.since, wanted.before[0] if wanted.before else wanted.until)
    if wanted.trace_ids is not None:
        subject_ids = [subject_id for subject_id in subject_ids if subject_id in wanted.trace_ids]
    for chunk in chunks(subject_ids, _VERDICTS_AT_ONCE):
        for verdict in with_feedback(connection, list(verdicts.find(connection, replace(wanted, trace_ids=chunk)))):
            if kind != "disagrees" or (verdict.feedback and verdict.feedback.contradicts(verdict.final.passed)):
                yield verdict
