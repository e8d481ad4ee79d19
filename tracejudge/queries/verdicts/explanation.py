"""Finds out why a trace or a conversation was or was not judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from judgecore.feedback import THUMBS_DOWN, Feedback
from judgecore.settings import Settings
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES
from judgecore.store.database import Database
from judgecore.store.ingest import (
    buffer,
    callers,
    conversations,
    decisions,
    first_traces,
    pulled,
    samples,
    turns,
    unread_keys,
)
from judgecore.store.ingest.callers import Callers
from judgecore.store.ingest.conversations import ConversationOutcome, ConversationRecord
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.store.queues import jobs
from judgecore.store.queues.jobs import Job
from judgecore.store.verdicts import verdicts
from judgecore.trace import Sample, Scope, Skip
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from sampler.decide.completion import complete_at
from sampler.decide.summary import Summary
from sampler.reading.spans.unknown_keys import no_content_explanation
from tracejudge.queries.first_traces import usual_sampling
from tracejudge.queries.status import missing_judge
from tracejudge.queries.verdicts.conversations import find_conversations
from tracejudge.queries.verdicts.feedback import feedback_about, with_feedback
from tracejudge.queries.verdicts.trace_ids import find_trace_id

_STRATA = {
    FAILED_TOOLS: "with a failed tool call",
    SUCCESSES: "without a failed tool call",
    THUMBS_DOWN: "with a thumbs-down",
}
# For each reason why a conversation is not judged, these are its fate and the sentence that explains it.
_NOT_JUDGED = {
    "one_turn": ("nothing_to_judge", "Not judged as a conversation: it has only one turn so far."),
    "shared_id": (
        "nothing_to_judge",
        "Not judged as a conversation: its turns come from several users, overlap in time or are too many for one "
        "person, so the id is probably shared. Give each conversation an id of its own.",
    ),
    "erased": ("no_verdict", "Some or all of its turns were erased, and its verdicts with them."),
}


@dataclass(frozen=True)
class ConversationExplanation:
    """`fate` is as for a trace. `verdicts` are the newest first, and include those that were replaced."""

    key: str
    conversation_id: str
    service: str
    trace_ids: list[str]
    fate: str
    detail: str
    verdicts: list[Verdict]
    feedback: list[Feedback]

    def record(self) -> dict[str, Any]:
        return vars(self) | {
            "scope": "conversation",
            "verdicts": [verdict.record() for verdict in self.verdicts],
            "feedback": [each.record() for each in self.feedback],
        }


@dataclass(frozen=True)
class Explanation:
    """`fate` is unknown, waiting, nothing_to_judge, not_sampled, queued, set_aside, judged, or no_verdict."""

    trace_id: str
    fate: str
    detail: str
    verdicts: list[Verdict] = field(default_factory=list)
    conversation: ConversationExplanation | None = None
    feedback: Feedback | None = None

    def record(self) -> dict[str, Any]:
        return vars(self) | {
            "scope": "trace",
            "verdicts": [verdict.record() for verdict in self.verdicts],
            "feedback": self.feedback and self.feedback.record(),
            "conversation": self.conversation and self.conversation.record(),
        }


def explain_id(
    database: Database, config: Config, text: str, now: float
) -> Sequence[Explanation | ConversationExplanation]:
    """`text` is a trace id or a conversation id. Where a conversation is named after a turn, it means that turn."""
    found = find_conversations(database, config.settings, text)
    explained = [explain_conversation(database, config, record, now) for record in found]
    if explained and not any(text in each.trace_ids for each in explained):
        return explained
    subject_id = find_trace_id(database, text, or_conversation=True)
    with database.read() as connection:
        # `retry` and `verdicts --json` name a judged conversation by an id that looks like a trace's.
        sample = samples.get(connection, [subject_id]).get(subject_id)
        record = sample and sample.conversation and conversations.of_trace(connection, sample.trace.trace_id)
    if record:
        return [explain_conversation(database, config, record, now)]
    return [explain_trace(database, config, subject_id, now)]


def explain_trace(database: Database, config: Config, trace_id: str, now: float) -> Explanation:
    with database.read() as connection:
        record = conversations.of_trace(connection, trace_id)
        given = next(iter(feedback_about(connection, [trace_id])), None)
        due = buffer.find(connection, trace_id)
    conversation = explain_conversation(database, config, record, now) if record else None
    alone = _explain_trace_alone(database, config, trace_id, now)
    detail = " ".join([alone.detail, *(_on_trace(given, alone.fate, due, config.settings) if given else ())])
    return replace(alone, detail=detail, conversation=conversation, feedback=given)


def _on_trace(given: Feedback, fate: str, due: buffer.BufferedTrace | None, settings: Settings) -> Iterator[str]:
    yield _said(given, "it")
    if not given.is_unused_thumbs_down or fate == "nothing_to_judge":
        return
    if fate in ("unknown", "waiting") or (due and not due.decided):
        yield "It will count when the sampler next decides the trace."
    else:
        yield (
            "The thumbs-down came too late to change the trace's chance of being judged: its spans were deleted "
            f"{settings.sampling.grace_seconds:g} s after the decision (`sampling.grace_seconds`), or when its "
            "conversation was decided."
        )


def _said(given: Feedback, target: str) -> str:
    changed = ", after a thumbs-down" * (given.ever_down and given.value == "up")
    comment = f', saying "{" ".join(given.comment.split())}"' if given.comment else ""
    return f"A user gave {target} a thumbs-{given.value}{changed}{comment}."


def explain_conversation(
    database: Database, config: Config, record: ConversationRecord, now: float
) -> ConversationExplanation:
    outcome, latest = record.outcome, record.subject_ids[-1:]
    with database.snapshot() as connection:
        trace_ids = [turn.trace_id for turn in turns.of(connection, [record.key]).get(record.key, ())]
        found = list(with_feedback(connection, verdicts.find(connection, verdicts.Filter(record.subject_ids))))
        given = feedback_about(connection, trace_ids, record.conversation_id)
        open_jobs = jobs.of_traces(connection, latest)
        sample = next(samples.one_by_one(connection, latest), None)
        missing = missing_judge(connection, config.settings, now)
    found.sort(key=lambda verdict: (-record.subject_ids.index(verdict.subject_id), verdict.rubric))
    sentences: list[str] = []
    if outcome.reason in _NOT_JUDGED:
        fate, sentence = _NOT_JUDGED[outcome.reason]
        sentences.append(sentence)
    elif outcome.sampled:
        current = [verdict for verdict in found if verdict.subject_id in latest]
        fate = _judging_fate(current, open_jobs)
        sentences += _chance(outcome, "conversation")
        sentences += _judging(current, open_jobs, sample, config.rubrics, missing)
        if outcome.reason == "revision_limit":
            sentences.append("It has resumed too often, so its latest turns are not judged as part of it.")
    elif outcome.decisions:
        fate = "not_sampled"
        sentences += _chance(outcome, "conversation")
    else:
        fate = "nothing_to_judge"
        sentences.append("Not judged as a conversation: no rubric with `scope: conversation` was in use.")
    if record.due_at is not None:
        fate = "waiting"
        when = _when_decided(record.due_at - now, "no new turn")
        earlier = (
            [f"When it last went idle, with {outcome.turn_count:,} turns:", *sentences] if outcome.decisions else []
        )
        sentences = ["It has resumed." if earlier else "Not decided yet: more turns may come.", when, *earlier]
    sentences += [
        _said(each, f"turn {trace_ids.index(each.trace_id) + 1}" if each.trace_id else "it") for each in given
    ]
    if any(each.ever_down for each in given) and outcome.decisions and not (outcome.has_thumbs_down or record.due_at):
        sentences.append(
            "The thumbs-down came too late to change the conversation's chance of being judged: its turns were deleted "
            "when it went idle (`sampling.conversation_idle_seconds`)."
        )
    return ConversationExplanation(
        record.key, record.conversation_id, record.service, trace_ids, fate, " ".join(sentences), found, given
    )


def _explain_trace_alone(database: Database, config: Config, trace_id: str, now: float) -> Explanation:
    settings = config.settings
    with database.snapshot() as connection:
        decision = decisions.get(connection, [trace_id]).get(trace_id)
        due = buffer.find(connection, trace_id)
        if due and not due.decided and (not decision or decision.skip):
            summary = Summary.merged(buffer.summaries(connection, [trace_id])[trace_id])
            detail = _waiting(due, summary, callers.known(connection, now), settings, now)
            return Explanation(trace_id, "waiting", detail)
        if decision and decision.skip:
            reason = Skip(decision.skip).explanation
            if decision.skip == Skip.NO_CONTENT:
                reason = no_content_explanation(unread_keys.seen_since(connection, decision.decided_at))
            return Explanation(trace_id, "nothing_to_judge", f"Not judged ({decision.skip}): {reason}.")
        for source in () if decision else settings.pull:
            if any(seen.check_at for seen in pulled.get(connection, source.name, [trace_id]).values()):
                detail = f"Found in {source.name}. It will be pulled once it is complete there."
                return Explanation(trace_id, "waiting", detail)
        found = list(with_feedback(connection, verdicts.find(connection, verdicts.Filter([trace_id]))))
        first = first_traces.get(connection).trace_ids
        open_jobs = jobs.of_traces(connection, [trace_id])
        sample = samples.get(connection, [trace_id]).get(trace_id)
        missing = missing_judge(connection, settings, now)
    sentences = list(_sampling(decision)) if decision else []
    if sentences and trace_id in first and settings.sampling.successes < 1:
        sentences[0] = (
            f"Sampled: the first {first_traces.FIRST_TRACES} traces of a new database are all judged. "
            f"After them, {usual_sampling(settings.sampling)}"
        )
    if decision and not decision.sampled:
        return Explanation(trace_id, "not_sampled", " ".join(sentences))
    if not (decision or found or sample):
        detail = (
            "No span of this trace has arrived, or the trace was not sampled and that record was deleted after "
            f"{settings.privacy.decision_days:g} days."
        )
        return Explanation(trace_id, "unknown", detail)
    sentences += _judging(found, open_jobs, sample, config.rubrics, missing)
    return Explanation(trace_id, _judging_fate(found, open_jobs), " ".join(sentences), found)


def _judging_fate(found: list[Verdict], open_jobs: list[Job]) -> str:
    states = {job.state for job in open_jobs}
    return "set_aside" if "set_aside" in states else "queued" if states else "judged" if found else "no_verdict"


def _waiting(
    due: buffer.BufferedTrace, summary: Summary, known_callers: Mapping[str, Callers], settings: Settings, now: float
) -> str:
    if summary.has_local_root:
        reason = "it was called from another process, whose spans may still come"
    elif not summary.has_root:
        reason = "its root span has not arrived"
    elif summary.has_open_spans:
        reason = "some spans name a parent that has not arrived"
    else:
        reason = "more spans may still come"
    left = complete_at(due, summary, settings.sampling, 0, known_callers) - now
    return f"Not decided yet, with {_spans(summary.span_count)}: {reason}. {_when_decided(left, 'nothing more')}"


def _when_decided(left: float, awaited: str) -> str:
    return f"If {awaited} arrives, it is decided in {left:.0f} s." if left > 0 else "A running `serve` decides it now."


def _chance(decision: SamplingDecision | ConversationOutcome, scope: Scope) -> Iterator[str]:
    kind = _STRATA.get(decision.stratum, f"that matches the sampling rule {decision.stratum}")
    chance = f"as a {scope} {kind}, it had a {decision.rate * 100:.4g}% chance of being judged"
    if decision.sampled:
        yield f"Sampled: {chance}."
    else:
        setting = decision.stratum if decision.stratum in _STRATA else "rules"
        yield f"Not sampled: {chance}, and it was not picked."
        if setting == THUMBS_DOWN:
            yield "More thumbs-downs came than the budget allows for. Raise `budget.usd_per_day`."
        else:
            yield f"To judge more, raise the rate in `sampling.{setting}`, or the budget if that has lowered the rate."
    if decision.upstream < 1:
        yield f"An upstream sampler passes on {decision.upstream * 100:.4g}% of such {scope}s to tracejudge."


def _sampling(decision: SamplingDecision) -> Iterator[str]:
    yield from _chance(decision, "trace")
    if decision.late_spans:
        yield (
            f"{_spans(decision.late_spans)} arrived late, after the trace was decided, and no judge saw them. Start a "
            "new trace for each request, or raise `sampling.quiet_seconds` if your exporter is slow."
        )
    if decision.late_failure:
        yield "A failed tool call arrived late, after the grace period, when the rest of the trace had been deleted."


def _spans(count: int) -> str:
    return "1 span" if count == 1 else f"{count:,} spans"


def _judging(
    found: list[Verdict],
    open_jobs: list[Job],
    sample: Sample | None,
    rubrics: Mapping[str, Rubric],
    missing: str | None,
) -> Iterator[str]:
    for verdict in found:
        escalated = f", after escalation for {verdict.escalation}" if verdict.escalation else ""
        turn = f" in turn {verdict.final.failing_turn}" if verdict.final.failing_turn else ""
        yield f"{verdict.rubric}: {verdict.final.label or f'unscored ({verdict.final.error})'}{turn}{escalated}."
    for job in open_jobs:
        if job.state == "set_aside":
            yield f"{job.rubric}: set aside after repeated failures. `tracejudge retry {job.trace_id}` tries again."
        else:
            obstacle = missing or job.error or ""
            yield f"{job.rubric}: waiting for the {'strong' if job.escalated else 'cheap'} tier. {obstacle}".strip()
    if sample is None:
        yield "Its transcript has expired or been erased."
        return
    in_scope = {name for name, rubric in rubrics.items() if rubric.scope == sample.scope}
    for name in sorted(in_scope - {each.rubric for each in found} - {job.rubric for job in open_jobs}):
        if reason := rubrics[name].skips(sample.trace.transcript, sample.segments):
            yield f"{name}: skipped: {reason}."
        else:
            yield f"{name}: this rubric was added later. `tracejudge backfill` judges earlier {sample.scope}s."
