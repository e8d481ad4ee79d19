"""Plans whether each buffered trace waits, is skipped or is sampled. It writes nothing, so it blocks no receiver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import orjson
from sqlalchemy import Connection

from judgecore.feedback import THUMBS_DOWN, Feedback
from judgecore.masking import Masker
from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.ingest import buffer, callers, decisions, feedback, first_traces
from judgecore.store.ingest.callers import Callers
from judgecore.store.ingest.conversations import Retention
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.thinning import Thinning
from judgecore.trace import Sample, Skip
from sampler.decide.completion import complete_at
from sampler.decide.conversations.turns import NewTurn, is_turn, shown_id, turn_of
from sampler.decide.late_spans import id_suffixes, with_late_spans
from sampler.decide.sampled_traces import SampledTrace, TranscriptBuilder
from sampler.decide.segments import SegmentCounts
from sampler.decide.strata import SamplingRate, is_sampled, sampling_rate_of
from sampler.decide.summary import Summary
from sampler.decide.thumbs_down import ThumbsDownRate, thumbs_down_rate, with_thumbs_down
from sampler.reading import Prescan

_EARLIEST_PLAUSIBLE = 946_684_800  # The year 2000.
_CLOCK_SKEW_SECONDS = 300


@dataclass(slots=True)
class TracePlan:
    """Without `wait_until` or `decision`, a plan changes nothing. `demand` is the sampling rate before thinning.

    `earlier_turns` are the traces whose text was added to the sample, and `text_since` is when that was first stored.
    `first_left` is set for one of a new database's first traces: how many of those were left before the round.
    """

    due: buffer.BufferedTrace
    earlier: SamplingDecision | None
    wait_until: float | None = None
    decision: SamplingDecision | None = None
    sample: Sample | None = None
    demand: float = 0
    service: str = ""
    is_early: bool = False
    callers_seen: tuple[tuple[str, Callers], ...] = ()
    unread_keys: tuple[str, ...] = ()
    turn: NewTurn | None = None
    constant_id: str | None = None
    earlier_turns: tuple[str, ...] = ()
    text_since: float | None = None
    first_left: int = 0
    feedback: Feedback | None = None
    user_id: str | None = None
    used_thumbs_down: bool = False

    @property
    def has_new_thumbs_down(self) -> bool:
        return bool(self.feedback and self.feedback.is_unused_thumbs_down)

    @property
    def is_first_draw(self) -> bool:
        return not self.earlier or bool(self.earlier.skip)

    @property
    def decided_at(self) -> float:
        latest = self.decision or self.earlier
        return latest.decided_at if latest else 0


@dataclass(frozen=True)
class Planner:
    """`listening_since` is None for traces from files. With `everything`, every trace is sampled.

    With `making_room`, the buffer is nearly full, so traces that may still be growing are decided all the same.
    """

    sampling: Sampling
    masker: Masker
    builder: TranscriptBuilder
    holds_turns: bool
    now: float
    listening_since: float | None = None
    thinning: Thinning | None = None
    everything: bool = False
    making_room: bool = False

    @property
    def is_from_file(self) -> bool:
        return self.listening_since is None

    def plan(
        self, connection: Connection, due: Sequence[buffer.BufferedTrace]
    ) -> tuple[list[TracePlan], SegmentCounts]:
        trace_ids = [entry.trace_id for entry in due]
        parts, remembered = buffer.summaries(connection, trace_ids), decisions.get(connection, trace_ids)
        summaries = [Summary.merged(parts[trace_id]) for trace_id in trace_ids]
        times = list(map(_trace_time, summaries, due))
        counts = SegmentCounts(connection, self.sampling, self.masker.text, times)
        given = feedback.of_traces(connection, trace_ids)
        plans = [TracePlan(each, remembered.get(each.trace_id), feedback=given.get(each.trace_id)) for each in due]
        new = len(due), sum(each.ever_down for each in given.values())
        down_under = cache(partial(thumbs_down_rate, connection, self.sampling, scope="trace", now=self.now, new=new))
        first_left, first_taken = first_traces.get(connection).left, 0
        new_turns = []
        known_callers = callers.known(connection, self.now)
        sampled: list[tuple[TracePlan, SamplingDecision, Summary, Prescan]] = []
        mask = cache(self.masker.text)
        for plan, summary, traced_at in zip(plans, summaries, times, strict=True):
            prescan = summary.prescan()
            if not self.is_from_file:
                plan.callers_seen = _callers_seen(plan.earlier, summary)
            if prescan.user_id:
                plan.user_id = mask(prescan.user_id)[:LONGEST_USER_ID]
            elif plan.earlier:
                plan.user_id = plan.earlier.user_id
            if plan.earlier and not self._reopens(plan, plan.earlier, prescan):
                plan.decision = self._amended(plan.earlier, summary, prescan)
                # A file that is read again may complete a conversation, or be the first to need its turns.
                if self.is_from_file:
                    self._note_turn(plan, plan.earlier, summary, prescan, mask)
            elif self._is_ready(plan, summary, prescan, known_callers):
                left = first_left if first_taken < first_left else 0
                plan.decision = self._decide(plan, summary, prescan, traced_at, counts, down_under, left)
                first_taken += bool(plan.first_left)
                plan.unread_keys = prescan.unread_keys
                self._note_turn(plan, plan.decision, summary, prescan, mask)
                if plan.decision.sampled:
                    sampled.append((plan, plan.decision, summary, prescan))
            if plan.turn and self.holds_turns:
                new_turns.append(plan.turn.record)
            # Recording an old turn again would move its conversation's wait back to that turn's time.
            if plan.used_thumbs_down and not self.is_from_file and _has_no_new_spans(plan):
                plan.turn = None
        unread = [SampledTrace(plan.due, summary, prescan) for plan, _, summary, prescan in sampled]
        built = self.builder.build(connection, unread, new_turns)
        for (plan, decision, _, prescan), (trace, earlier_turns, text_since) in zip(sampled, built, strict=True):
            plan.earlier_turns, plan.text_since = earlier_turns, text_since
            if isinstance(trace, Skip):
                plan.decision = SamplingDecision(
                    *decision[:3], skip=trace, from_file=self.is_from_file, called_service=decision.called_service
                )
            else:
                chance = (decision.stratum, decision.rate * decision.upstream)
                failed_tools = tuple(map(self.masker.text, prescan.failed_tools))
                plan.sample = Sample(trace, decision.traced_at, *chance, orjson.loads(decision.segments), failed_tools)
        return plans, counts

    def _note_turn(
        self,
        plan: TracePlan,
        decision: SamplingDecision,
        summary: Summary,
        prescan: Prescan,
        mask: Callable[[str], str],
    ) -> None:
        if prescan.constant_id:
            plan.constant_id = shown_id(mask(prescan.constant_id), mask(prescan.conversation_service or ""))
        if not (prescan.conversation_id and is_turn(prescan)):
            return
        # A trace that a rule excludes from judging altogether must not reach the judge as part of a conversation.
        is_excluded = not (decision.rate or sampling_rate_of(self.sampling, True, summary.conditions_met).rate)
        due, is_held = plan.due, self.holds_turns and not is_excluded
        record = turn_of(
            due.trace_id, summary, prescan, decision.traced_at, mask, decision.segments, is_held, due.bytes
        )
        service, conversation_id = mask(prescan.conversation_service or ""), mask(prescan.conversation_id)
        retention = Retention.FROM_FILE if self.is_from_file else Retention(decision.sampled)
        plan.turn = NewTurn(record, service, conversation_id, due.last_seen_at, retention)

    def _has_earlier_spans(self, due: buffer.BufferedTrace, earlier: SamplingDecision) -> bool:
        """Returns whether the spans on which the earlier decision was based are still in the buffer."""
        return self.is_from_file or due.first_seen_at <= earlier.decided_at

    def _reopens(self, plan: TracePlan, earlier: SamplingDecision, prescan: Prescan) -> bool:
        """A decision is reopened only by a thumbs-down, or late spans with something to judge or a failed tool."""
        if earlier.skip:
            return self._has_earlier_spans(plan.due, earlier) or plan.due.has_llm
        is_raised = _has_new_failure(earlier, prescan) or (self.everything and earlier.rate < 1)
        return (is_raised or plan.has_new_thumbs_down) and self._has_earlier_spans(plan.due, earlier)

    def _amended(self, earlier: SamplingDecision, summary: Summary, prescan: Prescan) -> SamplingDecision | None:
        """Returns the earlier decision with its late spans and late failure recorded, or None if there are none."""
        if earlier.skip:
            return None
        amended = with_late_spans(earlier, summary.span_ids)
        if _has_new_failure(earlier, prescan):
            amended = amended._replace(late_failure=True)
        return None if amended == earlier else amended

    def _is_ready(
        self, plan: TracePlan, summary: Summary, prescan: Prescan, known_callers: Mapping[str, Callers]
    ) -> bool:
        if self.listening_since is None or prescan.skip is Skip.OWN:
            return True
        ready_at = complete_at(plan.due, summary, self.sampling, self.listening_since, known_callers)
        if ready_at > self.now:
            plan.is_early = self.making_room
            plan.wait_until = None if self.making_room else ready_at
        return plan.wait_until is None

    def _decide(
        self,
        plan: TracePlan,
        summary: Summary,
        prescan: Prescan,
        traced_at: float,
        counts: SegmentCounts,
        down_under: Callable[[Thinning | None], ThumbsDownRate],
        first_left: int,
    ) -> SamplingDecision:
        trace_id = plan.due.trace_id
        skip = None if summary.is_unreadable else prescan.skip
        called = summary.called_services[0] if summary.has_local_root else ""
        if skip or not summary.span_ids:
            # The first decision's time is kept, so that further spans do not renew the grace period.
            decided_at = plan.earlier.decided_at if plan.earlier else self.now
            skip = skip or Skip.NOT_LLM
            return SamplingDecision(
                trace_id, decided_at, traced_at, skip, from_file=self.is_from_file, called_service=called
            )
        segments = counts.segments_of(summary, prescan.model, traced_at)
        tool_failed, factor = bool(prescan.failed_tools), counts.rate_factor(segments, traced_at)
        chance = sampling_rate_of(self.sampling, tool_failed, summary.conditions_met, summary.trace_state, factor)
        plan.service = segments.get("service", "")
        # The order matters: thinning lowers the usual rate, and only then may the two exceptions raise it.
        if thinning := self.thinning and self.thinning.of(plan.service):
            plan.demand, chance = chance.rate, chance.thinned(thinning)
        if first_left and chance.rate and plan.is_first_draw:
            plan.first_left, chance = first_left, chance._replace(rate=1.0)
        if plan.feedback and plan.feedback.ever_down:
            chance = self._use_thumbs_down(plan, chance, down_under(thinning), summary)
        # A reopened trace gets the same random number, so its overall probability is the higher of its two rates.
        rate = 1.0 if self.everything else max(chance.rate, plan.earlier.rate if plan.earlier else 0)
        sampled = is_sampled(self.sampling, trace_id, rate)
        counts.count(segments, traced_at, sampled)
        segments_json = orjson.dumps(segments, option=orjson.OPT_SORT_KEYS).decode()
        outcome = (chance.stratum, segments_json, rate, chance.upstream, sampled)
        return SamplingDecision(
            *(trace_id, self.now, traced_at, "", *outcome),
            from_file=self.is_from_file,
            span_ids=id_suffixes(summary.span_ids),
            called_service=called,
        )

    def _use_thumbs_down(
        self, plan: TracePlan, usual: SamplingRate, down: ThumbsDownRate, summary: Summary
    ) -> SamplingRate:
        """Returns the raised rate, and sets the plan's demand so that a reopened trace's usual rate counts once."""
        plan.used_thumbs_down = True
        chance = with_thumbs_down(usual, down.rate, self.sampling, summary.conditions_met)
        if chance.stratum == THUMBS_DOWN:
            plan.demand = max(plan.demand, down.demand) if plan.is_first_draw else down.demand
        elif _has_no_new_spans(plan):
            plan.demand = 0
        return chance


def _has_new_failure(earlier: SamplingDecision, prescan: Prescan) -> bool:
    return bool(prescan.failed_tools) and earlier.stratum != FAILED_TOOLS


def _has_no_new_spans(plan: TracePlan) -> bool:
    return bool(plan.earlier and plan.due.last_seen_at <= plan.earlier.decided_at)


def _callers_seen(earlier: SamplingDecision | None, summary: Summary) -> tuple[tuple[str, Callers], ...]:
    """Notes whether the callers of this trace's services export spans, so that later traces wait long enough."""
    seen = [(service, Callers.EXPORT) for service in summary.services_with_callers]
    # A caller begins before the service that it calls, whereas the next turn of a session begins after it.
    if earlier and earlier.called_service and summary.earliest and summary.earliest[0] / 1e9 < earlier.traced_at:
        seen.append((earlier.called_service, Callers.EXPORT_LATE))
    return tuple(seen)


def _trace_time(summary: Summary, entry: buffer.BufferedTrace) -> float:
    """Returns the trace's start time, or its time of arrival if its clock was plainly wrong."""
    started_at = summary.earliest[0] / 1e9 if summary.earliest else 0
    plausible = _EARLIEST_PLAUSIBLE < started_at < entry.last_seen_at + _CLOCK_SKEW_SECONDS
    return started_at if plausible else entry.first_seen_at
