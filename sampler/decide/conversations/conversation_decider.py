"""Decides each conversation when it has gone idle, and commits the decision together with its jobs."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import orjson
from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.feedback import THUMBS_DOWN
from judgecore.settings.sampling import Sampling
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, conversations, decisions, feedback, samples, turns
from judgecore.store.ingest.conversations import ConversationOutcome, ConversationRecord, Retention, StoredTranscript
from judgecore.store.ingest.counts import demand, traffic
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.store.ingest.recently_seen import shared_ids
from judgecore.store.ingest.turns import TurnRecord
from judgecore.store.queues import jobs
from judgecore.thinning import Thinning
from judgecore.trace import Conversation, Sample
from sampler.decide.conversations.conversation_draw import conversation_rate, conversation_segments, next_outcome
from sampler.decide.conversations.held_turns import TurnsToRead
from sampler.decide.conversations.turns import shown_id
from sampler.decide.rounds import LEASE_SECONDS, isolating_errors
from sampler.decide.sampled_traces import TranscriptBuilder
from sampler.decide.thumbs_down import thumbs_down_rate

_ROUND_CONVERSATIONS = 500
# After an outage, senders get this long to retry their turns. It is less than a stall takes to raise an alert.
_SECONDS_TO_CATCH_UP = 30


@dataclass(slots=True)
class ConversationPlan:
    record: ConversationRecord
    turns: list[TurnRecord]
    outcome: ConversationOutcome
    transcript: StoredTranscript | None = None
    thumbs_down_demand: float = 0
    service: str = ""

    @property
    def is_drawn_anew(self) -> bool:
        return self.outcome.reason in ("", "one_turn") and self.outcome != self.record.outcome


class ConversationDecider:
    """`rubrics` names the conversation rubrics. Without any, it only releases the turns."""

    def __init__(
        self,
        database: Database,
        sampling: Sampling,
        rubrics: Collection[str],
        builder: TranscriptBuilder,
        thinning: Callable[[float], Thinning] | None,
    ) -> None:
        self._database = database
        self._sampling = sampling
        self._rubrics = rubrics
        self._builder = builder
        self._thinning = thinning

    def decide_due(self, now: float, listening_since: float) -> bool:
        """Returns whether more may be due."""
        if now < listening_since + min(self._sampling.conversation_idle_seconds, _SECONDS_TO_CATCH_UP):
            return False
        with self._database.read() as connection:
            if not conversations.any_due(connection, now):
                return False
            # Under a backlog, a conversation's next turn may be among the traces that are still to be decided.
            by = min(now, buffer.first_due_at(connection) or now)
        return bool(self._decide_round(now, by))

    def make_room(self, now: float, excess_bytes: int) -> None:
        """Decides the conversations that have been idle longest, until their turns have freed that much."""
        while excess_bytes > 0 and (taken := self._decide_round(now, math.inf, excess_bytes)):
            # A conversation that cannot be decided counts too, so that this loop ends.
            excess_bytes -= sum(max(record.held_bytes, 1024) for record in taken)

    def decide_now(self, keys: Collection[str], now: float, everything: bool) -> list[str]:
        """Decides conversations from files, and returns the subject ids of the latest revision of the sampled ones."""
        subject_ids = []
        for chunk in chunks(sorted(keys)):
            with self._database.read() as connection:
                records = list(conversations.get(connection, chunk).values())
            for group in buffer.in_rounds(records, lambda record: record.held_bytes):
                self._decide(group, now, everything=everything, keep_seconds=0)
            with self._database.read() as connection:
                decided = conversations.get(connection, chunk).values()
            subject_ids += [each.subject_ids[-1] for each in decided if each.outcome.revision]
        return subject_ids

    def _decide_round(self, now: float, by: float, bytes_to_free: int = 0) -> list[ConversationRecord]:
        with self._database.write() as connection:
            due = conversations.take_due(connection, by, _ROUND_CONVERSATIONS)
            taken = next(buffer.in_rounds(due, lambda record: record.held_bytes, bytes_to_free), [])
            conversations.set_due(connection, [record.key for record in taken], now + LEASE_SECONDS)
        keep_seconds = 0 if bytes_to_free else self._sampling.quiet_seconds + self._sampling.grace_seconds
        thinning = self._thinning(now) if self._thinning and taken else None
        isolating_errors(
            partial(self._decide, now=now, thinning=thinning, keep_seconds=keep_seconds), taken, "Conversation"
        )
        return taken

    def _decide(
        self,
        records: Sequence[ConversationRecord],
        now: float,
        keep_seconds: float,
        thinning: Thinning | None = None,
        everything: bool = False,
    ) -> None:
        """Each turn stays in the buffer until `keep_seconds` after its last span, which is usually past."""
        keys = [record.key for record in records]
        with self._database.read() as connection:
            turns_by_key = turns.of(connection, keys)
            plans = [ConversationPlan(record, turns_by_key[record.key], record.outcome) for record in records]
            if self._rubrics:
                self._draw(connection, plans, now, thinning, everything)
            drawn = [plan for plan in plans if plan.is_drawn_anew and plan.outcome.sampled]
            self._stitch(connection, drawn, now)
        with self._database.write() as connection:
            locked = list(buffer.lock(connection, _held_ids(plans)))
            unerased = turns.lock(connection, [turn.trace_id for plan in drawn for turn in plan.turns])
            current = conversations.get(connection, keys, lock=True)
            plans = [plan for plan in plans if _is_still_valid(plan, current.get(plan.record.key), unerased)]
            released = _held_ids(plans)
            buffer.release(connection, [entry for entry in locked if entry.trace_id in released], keep_seconds, now)
            conversations.save(connection, [_decided(plan, current[plan.record.key], now) for plan in plans])
            self._add_samples(connection, plans, now)
            self._count(connection, [plan for plan in plans if plan.is_drawn_anew and plan.outcome.decisions], now)
            shared = [plan.record for plan in plans if plan.outcome.reason == "shared_id"]
            shared_ids.note(connection, {shown_id(each.conversation_id, each.service) for each in shared}, now)

    def _draw(
        self,
        connection: Connection,
        plans: Sequence[ConversationPlan],
        now: float,
        thinning: Thinning | None,
        everything: bool,
    ) -> None:
        disliked = _with_thumbs_down(connection, plans)
        new = len(plans), len(disliked)
        down_under = cache(
            partial(thumbs_down_rate, connection, self._sampling, scope="conversation", now=now, new=new)
        )
        for plan in plans:
            plan.service = orjson.loads(conversation_segments(plan.outcome, plan.turns)).get("service", "")
            own = thinning and thinning.of(plan.service)
            down = down_under(own)
            down_rate = down.rate if plan.record.key in disliked else None
            plan.outcome = next_outcome(self._sampling, plan.outcome, plan.turns, now, own, everything, down_rate)
            plan.thumbs_down_demand = down.demand if plan.outcome.stratum == THUMBS_DOWN else 0

    def _stitch(self, connection: Connection, plans: Sequence[ConversationPlan], now: float) -> None:
        stored = conversations.stored_transcripts(connection, [plan.record.key for plan in plans])
        wanted = [
            TurnsToRead(plan.turns, stored.get(plan.record.key), len(plan.turns) < plan.record.turn_count)
            for plan in plans
        ]
        for plan, each, trace in zip(plans, wanted, self._builder.build_conversations(connection, wanted), strict=True):
            if not trace.conversation_id:
                trace = replace(trace, conversation_id=plan.record.conversation_id)
            plan.transcript = StoredTranscript(plan.record.key, each.stored.arrived_at if each.stored else now, trace)

    def _add_samples(self, connection: Connection, plans: Sequence[ConversationPlan], now: float) -> None:
        stitched = [plan.transcript for plan in plans if plan.transcript and plan.transcript.trace.turn_ids]
        conversations.store_transcripts(connection, stitched)
        new, arrivals, rows = [], {}, []
        for plan in plans:
            if not plan.transcript or plan.outcome.reason:
                continue
            outcome, trace = plan.outcome, plan.transcript.trace
            sample = Sample(
                trace,
                outcome.traced_at,
                outcome.stratum,
                outcome.rate * outcome.upstream,
                orjson.loads(outcome.segments),
                tuple(sorted({name for turn in plan.turns for name in turn.details.failed_tools})),
                Conversation(
                    plan.record.key, outcome.revision, trace.turn_ids or tuple(turn.trace_id for turn in plan.turns)
                ),
            )
            new.append(sample)
            arrivals[sample.subject_id] = plan.transcript.arrived_at
            drawn = (outcome.stratum, outcome.segments, outcome.rate, outcome.upstream, True)
            from_file = plan.record.retention == Retention.FROM_FILE
            rows.append(SamplingDecision(sample.subject_id, now, outcome.traced_at, "", *drawn, from_file=from_file))
        jobs.add(connection, sorted(samples.add(connection, new, now, arrivals)), self._rubrics, now)
        # Expiry, and the count of what still waits for a verdict, find every subject through its decision.
        decisions.save(connection, rows)

    def _count(self, connection: Connection, plans: Sequence[ConversationPlan], now: float) -> None:
        counts: dict[traffic.TrafficKey, traffic.Count] = defaultdict(traffic.Count)
        wanted = []
        for plan in plans:
            if plan.record.retention != Retention.FROM_FILE:
                rate = max(conversation_rate(self._sampling, plan.turns).rate, plan.thumbs_down_demand)
                wanted.append((plan.service, demand.of_subject(plan.outcome.stratum, rate, plan.outcome.sampled)))
            for outcome, sign in ((plan.outcome, 1), (plan.record.outcome, -1)):
                if outcome.decisions:
                    counts[outcome.cell].add(sign, outcome.upstream, outcome.sampled)
        traffic.add(connection, counts, "conversation")
        demand.add(connection, now, wanted)


def _with_thumbs_down(connection: Connection, plans: Sequence[ConversationPlan]) -> set[str]:
    """Returns the keys of the conversations that have had a thumbs-down, as a whole or on one of their turns."""
    on_turns = feedback.of_traces(connection, [turn.trace_id for plan in plans for turn in plan.turns])
    on_whole = feedback.of_conversations(connection, [plan.record.conversation_id for plan in plans])
    return {
        plan.record.key
        for plan in plans
        for given in (on_whole.get(plan.record.conversation_id), *(on_turns.get(turn.trace_id) for turn in plan.turns))
        if plan.outcome.has_thumbs_down or (given and given.ever_down)
    }


def _held_ids(plans: Sequence[ConversationPlan]) -> set[str]:
    return {turn.trace_id for plan in plans for turn in plan.turns if turn.is_held}


def _is_still_valid(plan: ConversationPlan, current: ConversationRecord | None, unerased: set[str]) -> bool:
    """A plan is dropped if another sampler has decided the conversation since, or some of its text was erased."""
    if not current or (current.outcome, current.held_since) != (plan.record.outcome, plan.record.held_since):
        return False
    return not plan.transcript or all(turn.trace_id in unerased for turn in plan.turns)


def _decided(plan: ConversationPlan, current: ConversationRecord, now: float) -> ConversationRecord:
    """Turns that arrived while the plan was made keep the conversation waiting."""
    still_held = current.held_turns - plan.record.held_turns
    return current._replace(
        retention=max(current.retention, int(Retention.SAMPLED) if plan.outcome.sampled else 0),
        due_at=current.due_at if still_held else None,
        held_since=now if still_held else None,
        held_turns=still_held,
        held_bytes=current.held_bytes - plan.record.held_bytes,
        is_shared=plan.outcome.reason == "shared_id",
        outcome=plan.outcome,
    )
