"""Why a trace was or was not judged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from judgecore.draw import draw
from judgecore.settings import Settings
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, callers, decisions, pulled, samples, unread_keys
from judgecore.store.ingest.callers import Callers
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.store.queues import jobs
from judgecore.store.queues.jobs import Job
from judgecore.store.verdicts import verdicts
from judgecore.trace import Sample, Skip
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from sampler.decide.completion import complete_at
from sampler.decide.summary import Summary
from sampler.reading.spans.unknown_keys import no_content_explanation
from tracejudge.queries.status import missing_judge


@dataclass(frozen=True)
class Explanation:
    """`fate` is unknown, waiting, nothing_to_judge, not_sampled, queued, set_aside, judged, or no_verdict."""

    fate: str
    detail: str
    verdicts: list[Verdict] = field(default_factory=list)


def explain_trace(database: Database, config: Config, trace_id: str, now: float) -> Explanation:
    settings = config.settings
    with database.snapshot() as connection:
        decision = decisions.get(connection, [trace_id]).get(trace_id)
        due = buffer.find(connection, trace_id)
        if due and not due.decided and (not decision or decision.skip):
            summary = Summary.merged(buffer.summaries(connection, [trace_id])[trace_id])
            return _waiting(due, summary, callers.known(connection, now), settings, now)
        if decision and decision.skip:
            reason = Skip(decision.skip).explanation
            if decision.skip == Skip.NO_CONTENT:
                reason = no_content_explanation(unread_keys.seen_since(connection, decision.decided_at))
            return Explanation("nothing_to_judge", f"Not judged ({decision.skip}): {reason}.")
        for source in () if decision else settings.pull:
            if any(seen.check_at for seen in pulled.get(connection, source.name, [trace_id]).values()):
                return Explanation("waiting", f"Found in {source.name}, and pulled once it is complete there.")
        found = list(verdicts.find(connection, verdicts.Filter([trace_id])))
        open_jobs = jobs.of_traces(connection, [trace_id])
        sample = samples.get(connection, [trace_id]).get(trace_id)
        missing = missing_judge(connection, settings, now)
    sentences = list(_sampling(decision, settings)) if decision else []
    if decision and not decision.sampled:
        return Explanation("not_sampled", " ".join(sentences))
    if not (decision or found or sample):
        days = f"{settings.privacy.decision_days:g}"
        return Explanation(
            "unknown", f"No span of this trace has arrived, or it was passed over more than {days} days ago."
        )
    sentences += _judging(found, open_jobs, sample, config.rubrics, missing)
    states = {job.state for job in open_jobs}
    fate = "set_aside" if "set_aside" in states else "queued" if states else "judged" if found else "no_verdict"
    return Explanation(fate, " ".join(sentences), found)


def _waiting(
    due: buffer.BufferedTrace, summary: Summary, known_callers: Mapping[str, Callers], settings: Settings, now: float
) -> Explanation:
    if summary.has_local_root:
        reason = "it was called from another process, whose spans may still come"
    elif not summary.has_root:
        reason = "its root span has not arrived"
    elif summary.has_open_spans:
        reason = "some spans name a parent that has not arrived"
    else:
        reason = "more spans may still come"
    left = complete_at(due, summary, settings.sampling, 0, known_callers) - now
    when = (
        f"If nothing more arrives, it is decided in {left:.0f} s."
        if left > 0
        else "It is due now, if `serve` is running."
    )
    spans = "1 span" if summary.span_count == 1 else f"{summary.span_count:,} spans"
    return Explanation("waiting", f"Not decided yet, with {spans}: {reason}. {when}")


def _sampling(decision: SamplingDecision, settings: Settings) -> Iterator[str]:
    drawn = draw(settings.sampling.salt, decision.trace_id)
    outcome = "Sampled" if decision.sampled else "Not sampled"
    yield f"{outcome}: in the stratum {decision.stratum} its chance was {decision.rate:.4g}, and its draw {drawn:.4f}."
    if not decision.sampled:
        setting = decision.stratum if decision.stratum in (FAILED_TOOLS, SUCCESSES) else "rules"
        yield f"A trace is judged if its draw is under its chance, which starts from `sampling.{setting}`."
    if decision.upstream < 1:
        yield f"An upstream sampler keeps {decision.upstream:.4g} of such traces."
    if decision.late_spans:
        spans = "1 span" if decision.late_spans == 1 else f"{decision.late_spans:,} spans"
        yield (
            f"{spans} arrived late, after the trace was decided, and no judge saw them. Start a new trace for each "
            "request, or raise `sampling.quiet_seconds` if your exporter is slow."
        )
    if decision.late_failure:
        yield "A failed tool call arrived late, after the grace period, when the rest of the trace had been deleted."


def _judging(
    found: list[Verdict],
    open_jobs: list[Job],
    sample: Sample | None,
    rubrics: Mapping[str, Rubric],
    missing: str | None,
) -> Iterator[str]:
    for verdict in found:
        escalated = f", after escalation for {verdict.escalation}" if verdict.escalation else ""
        yield f"{verdict.rubric}: {verdict.final.label or f'unscored ({verdict.final.error})'}{escalated}."
    for job in open_jobs:
        if job.state == "set_aside":
            yield f"{job.rubric}: `tracejudge retry {job.trace_id}` tries again."
        else:
            obstacle = missing or job.error or ""
            yield f"{job.rubric}: waiting for the {'strong' if job.escalated else 'cheap'} tier. {obstacle}".strip()
    if sample is None:
        yield "Its transcript has expired or been erased."
        return
    for name in sorted(rubrics.keys() - {each.rubric for each in found} - {job.rubric for job in open_jobs}):
        reason = rubrics[name].skips(sample.trace.transcript, sample.segments)
        yield f"{name}: skipped: {reason}." if reason else f"{name}: added since; `tracejudge backfill` judges history."
