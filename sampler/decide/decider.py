"""Decides each complete trace once, and commits the decision together with the jobs that follow from it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Protocol

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.store import keys, state
from judgecore.store.database import Database
from judgecore.store.ingest import (
    buffer,
    callers,
    decisions,
    feedback,
    first_traces,
    samples,
    shared_ids,
    turns,
    unread_keys,
)
from judgecore.store.ingest.counts import demand, traffic
from judgecore.store.queues import inline_buffer, jobs
from judgecore.store.verdicts import verdicts
from judgecore.thinning import Thinning
from judgecore.trace import Sample, Scope
from sampler.decide.conversations.conversation_decider import ConversationDecider
from sampler.decide.conversations.turns import record_turns
from sampler.decide.early_clearing import EarlyClearer
from sampler.decide.planning import Planner, TracePlan
from sampler.decide.rounds import LEASE_SECONDS, isolating_errors
from sampler.decide.sampled_traces import TranscriptBuilder
from sampler.side_processes import SideProcesses

_ROUND_TRACES = 1000
_DECIDED_AT = attrgetter("decided_at")


class _ScopedRubric(Protocol):
    @property
    def scope(self) -> Scope: ...

    @property
    def needs(self) -> tuple[str, ...]: ...


class Decider:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        rubrics: Mapping[str, _ScopedRubric],
        thinning: Callable[[float], Thinning] | None = None,
        processes: SideProcesses | None = None,
    ) -> None:
        self._database = database
        self._settings = settings
        self._rubrics = [name for name, rubric in rubrics.items() if rubric.scope == "trace"]
        self._thinning = thinning
        masker = keys.masker(database, settings)
        builder = TranscriptBuilder(settings, masker, processes)
        of_conversations = [name for name, rubric in rubrics.items() if rubric.scope == "conversation"]
        holds_turns = bool(of_conversations) or any("history" in rubric.needs for rubric in rubrics.values())
        self._planner = partial(Planner, settings.sampling, masker, builder, holds_turns)
        self._conversations = ConversationDecider(database, settings.sampling, of_conversations, builder, thinning)
        self._listening_since: float | None = None
        self._clearer = EarlyClearer(database, settings, masker)

    def decide_due(self, now: float) -> bool:
        """Returns whether more may be due. Any number of threads may call it, while the receivers are listening."""
        # The start of listening lies in the future only when the clock has been set back.
        if (listening_since := self._listening_since) is None or listening_since > now:
            listening_since = self._listening_since = now
        try:
            is_more_due = self._decide_round(now, listening_since)
            is_more_due |= self._conversations.decide_due(now, listening_since)
            decide_early = partial(self._decide_live, now, listening_since, making_room=True)
            self._clearer.make_room(now, decide_early, self._conversations.make_room)
            return is_more_due
        except DatabaseUnavailable:
            # The receivers are refusing spans too, so this silence says nothing about any trace.
            self._listening_since = None
            raise

    def _decide_round(self, now: float, listening_since: float) -> bool:
        with self._database.read() as connection:
            if not buffer.any_due(connection, now):
                return False
        with self._database.write() as connection:
            is_more_expired = buffer.remove_expired(connection, now, _ROUND_TRACES)
            due = buffer.take_due(connection, now, _ROUND_TRACES)
            taken = next(buffer.in_rounds(due), [])
            buffer.lease(connection, [entry.trace_id for entry in taken], now + LEASE_SECONDS)
        if taken:
            self._decide_live(now, listening_since, taken)
        return is_more_expired or len(due) == _ROUND_TRACES or len(taken) < len(due)

    def _decide_live(
        self, now: float, listening_since: float, due: Sequence[buffer.BufferedTrace], making_room: bool = False
    ) -> None:
        thinning = self._thinning(now) if self._thinning else None
        planner = self._planner(now, listening_since, thinning, making_room=making_room)
        isolating_errors(partial(self._decide, planner), due, "Trace")

    def decide_now(self, trace_ids: Iterable[str], now: float, everything: bool = False) -> list[str]:
        """Decides traces from files, which get no more spans, and then their conversations.

        With `everything`, all of them are sampled. Returns the subject ids of the sampled conversations.
        """
        conversation_keys: set[str] = set()
        for chunk in chunks(trace_ids):
            with self._database.write() as connection:
                undecided = buffer.take(connection, chunk)
            for due in buffer.in_rounds(undecided):
                self._decide(self._planner(now, everything=everything), due)
                with self._database.write() as connection:
                    buffer.remove_decided(connection, [entry.trace_id for entry in due])
            with self._database.read() as connection:
                conversation_keys |= turns.keys_of(connection, chunk)
        return self._conversations.decide_now(conversation_keys, now, everything)

    def _decide(self, planner: Planner, due: Sequence[buffer.BufferedTrace]) -> None:
        while not self._plan_and_commit(planner, due):
            pass

    def _plan_and_commit(self, planner: Planner, due: Sequence[buffer.BufferedTrace]) -> bool:
        """Returns False, with nothing written, if another round has changed what this one counted on.

        That is the segment values, or how many of a new database's first traces are left.
        """
        with self._database.read() as connection:
            plans, segment_counts = planner.plan(connection, due)
        with self._database.write() as connection:
            # `take` leaves out any trace that another sampler has decided in the meantime.
            current = {entry.trace_id: entry for entry in buffer.take(connection, [entry.trace_id for entry in due])}
            plans = [plan for plan in plans if _is_still_valid(plan, current.get(plan.due.trace_id), planner)]
            if quoted := {trace_id for plan in plans for trace_id in plan.earlier_turns} - current.keys():
                erased = quoted - turns.lock(connection, quoted)
                plans = [plan for plan in plans if erased.isdisjoint(plan.earlier_turns)]
            first = [plan for plan in plans if plan.first_left and plan.sample]
            if first and first_traces.lock(connection).left != first[0].first_left:
                return False
            if not segment_counts.save(connection):
                return False
            if first:
                first_traces.add(connection, [plan.due.trace_id for plan in first])
            buffer.postpone(connection, {plan.due.trace_id: plan.wait_until for plan in plans if plan.wait_until})
            self._commit(connection, [plan for plan in plans if not plan.wait_until], planner)
        return True

    def _commit(self, connection: Connection, plans: list[TracePlan], planner: Planner) -> None:
        now, fresh = planner.now, []
        grace = 0 if planner.is_from_file else self._settings.sampling.grace_seconds
        for decided_at, group in groupby(sorted(plans, key=_DECIDED_AT), _DECIDED_AT):
            buffer.keep_for_grace(connection, [plan.due.trace_id for plan in group], decided_at + grace)
        idle_seconds = self._settings.sampling.conversation_idle_seconds
        shared = record_turns(connection, [plan.turn for plan in plans if plan.turn], idle_seconds, now)
        _note_feedback(connection, plans, now)
        for plan in plans:
            if plan.sample and plan.earlier and plan.earlier.sampled:
                _reweight(connection, plan.sample, now)
            elif plan.sample:
                fresh.append(plan.sample)
        arrivals = {plan.due.trace_id: plan.text_since for plan in plans if plan.text_since}
        jobs.add(connection, sorted(samples.add(connection, fresh, now, arrivals)), self._rubrics, now)
        decisions.save(connection, [plan.decision._replace(user_id=plan.user_id) for plan in plans if plan.decision])
        if self._settings.inline_sinks:
            inline = inline_buffer.lock(connection, [plan.due.trace_id for plan in plans])
            inline_buffer.release_unless_judging(connection, inline, now)
        _count(connection, plans, now)
        callers.note(connection, (seen for plan in plans for seen in plan.callers_seen), now)
        unread_keys.note(connection, {key for plan in plans for key in plan.unread_keys}, now)
        shared_ids.note(connection, shared | {plan.constant_id for plan in plans if plan.constant_id}, now)


def _is_still_valid(plan: TracePlan, current: buffer.BufferedTrace | None, planner: Planner) -> bool:
    """The plan for a trace that has grown since is dropped, unless the trace cannot wait any longer."""
    is_forced = plan.due.is_overdue or planner.making_room
    return plan.due == current or (is_forced and current is not None and plan.due.has_llm == current.has_llm)


def _note_feedback(connection: Connection, plans: list[TracePlan], now: float) -> None:
    """A trace whose feedback came while its plan was being made is due again at once."""
    if not (given := feedback.of_traces(connection, [plan.due.trace_id for plan in plans])):
        return
    seen = {}
    for plan in plans:
        stored = given.get(plan.due.trace_id)
        if stored and plan.feedback and stored.ever_down == plan.feedback.ever_down:
            seen[stored.trace_id] = plan.user_id, stored.in_time or plan.used_thumbs_down
    feedback.note_decisions(connection, seen)
    feedback.reopen_traces(connection, given.keys() - seen.keys(), now)


def _reweight(connection: Connection, sample: Sample, now: float) -> None:
    """Gives a reopened trace and its verdicts the new, higher probability, so that their weight is not too large."""
    samples.replace(connection, sample)
    jobs.restart(connection, sample.trace.trace_id, now)
    for old in verdicts.withdraw(connection, verdicts.Filter([sample.trace.trace_id])):
        new = dataclasses.replace(
            old, stratum=sample.stratum, sampling_probability=sample.probability, failed_tools=sample.failed_tools
        )
        verdicts.save(connection, [new])


def _count(connection: Connection, plans: list[TracePlan], now: float) -> None:
    counts: dict[traffic.TrafficKey, traffic.Count] = defaultdict(traffic.Count)
    wanted = []
    totals: Counter[str] = Counter()
    for plan in plans:
        if not plan.decision:
            continue
        if plan.demand:
            wanted.append((plan.service, demand.of_subject(plan.decision.stratum, plan.demand, plan.decision.sampled)))
        totals[state.DECIDED_EARLY] += plan.is_early and plan.due.has_llm
        for decision, sign in ((plan.decision, 1), (plan.earlier, -1)):
            if decision:
                counts[decision.cell].add(sign, decision.upstream, decision.sampled)
                totals[state.LATE_FAILURES] += sign * decision.late_failure
                totals[state.LATE_SPANS] += sign * decision.late_spans
    for name, amount in sorted(totals.items()):
        if amount:
            state.increase(connection, name, amount)
    traffic.add(connection, counts)
    demand.add(connection, now, wanted)
