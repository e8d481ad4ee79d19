"""Decides each complete trace once, and commits the decision together with the jobs that follow from it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import accumulate

import orjson
from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.errors import DatabaseUnavailable
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.settings.sampling import FAILED_TOOLS
from judgecore.store import buffer, decisions, demand, holds, jobs, keys, samples, state, traffic, verdicts
from judgecore.store.database import Database
from judgecore.store.decisions import Decision
from judgecore.thinning import Thinning
from judgecore.trace import Sample, Skip
from sampler.completion import complete_at
from sampler.copy_out import copy_out
from sampler.reading import Outlook
from sampler.segments import SegmentBook
from sampler.strata import chance_of, is_drawn
from sampler.summary import Summary

# One round holds SQLite's write lock, so it is kept short enough for receivers to wait out.
_ROUND_TRACES = 500
_ROUND_BYTES = 16 * 2**20
_EARLIEST_PLAUSIBLE = 946_684_800  # The year 2000.
_CLOCK_SKEW_SECONDS = 300


class Decider:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        rubrics: Collection[str],
        thinning: Callable[[float], Thinning] | None = None,
    ) -> None:
        self.settings = settings
        self.rubrics = rubrics
        self.masker: Masker = keys.masker(database, settings)
        self._database = database
        self._thinning = thinning
        self._listening_since: float | None = None

    def decide_due(self, now: float) -> bool:
        """Returns whether more may be due. Call it only while the receivers are listening."""
        if self._listening_since is None:
            self._listening_since = now
        try:
            with self._database.read() as connection:
                if not buffer.any_due(connection, now):
                    return False
            thinning = self._thinning(now) if self._thinning else None
            with self._database.write() as connection:
                due = buffer.take_due(connection, now, _ROUND_TRACES)
                sizes = accumulate((0 if entry.decided else entry.bytes for entry in due), initial=0)
                taken = [entry for entry, before in zip(due, sizes, strict=False) if before < _ROUND_BYTES]
                _Round(self, connection, now, thinning).run(taken, self._listening_since)
        except DatabaseUnavailable:
            # The receivers are refusing spans too, so this silence says nothing about any trace.
            self._listening_since = None
            raise
        return len(due) == _ROUND_TRACES or len(taken) < len(due)

    def decide_now(self, trace_ids: Iterable[str], now: float, everything: bool = False) -> None:
        """For traces from files, to which nothing more will come. `everything` draws them all."""
        for chunk in chunks(trace_ids, 100):
            with self._database.write() as connection:
                _Round(self, connection, now, None, everything).run(buffer.take(connection, chunk), None)


class _Round:
    """One transaction's worth of deciding."""

    def __init__(
        self, decider: Decider, connection: Connection, now: float, thinning: Thinning | None, everything: bool = False
    ) -> None:
        self._decider = decider
        self._sampling = decider.settings.sampling
        self._connection = connection
        self._now = now
        self._thinning = thinning
        self._everything = everything
        self._decisions: list[Decision] = []
        self._samples: list[Sample] = []
        self._demand = {"failed_tools": 0.0, "others": 0.0}
        self._counts: dict[traffic.Cell, traffic.Count] = defaultdict(traffic.Count)

    def run(self, due: list[buffer.Due], listening_since: float | None) -> None:
        connection = self._connection
        buffer.remove(connection, [entry.trace_id for entry in due if entry.decided])
        undecided = {entry.trace_id: entry for entry in due if not entry.decided}
        if not undecided:
            return
        summaries = {key: Summary.merged(parts) for key, parts in buffer.summaries(connection, undecided).items()}
        remembered = decisions.get(connection, undecided)
        times = {key: _own_time(summaries[key], entry) for key, entry in undecided.items()}
        book = SegmentBook(connection, self._sampling, self._decider.masker.text, times.values())
        postponed: dict[str, float] = {}
        for trace_id, entry in undecided.items():
            summary, earlier = summaries[trace_id], remembered.get(trace_id)
            outlook = summary.outlook()
            is_whole = not earlier or listening_since is None or entry.first_seen_at <= earlier.decided_at
            if earlier and not self._reopens(earlier, outlook, is_whole):
                self._note_late_failure(earlier, outlook)
                continue
            if listening_since is not None and outlook.skip is not Skip.OWN and not (earlier and earlier.stratum):
                ready_at = complete_at(entry, summary, self._sampling, listening_since)
                if ready_at > self._now:
                    postponed[trace_id] = ready_at
                    continue
            self._decide(entry, summary, outlook, earlier, times[trace_id], book)
        buffer.postpone(connection, postponed)
        book.save(connection)
        self._commit([trace_id for trace_id in undecided if trace_id not in postponed])

    def _reopens(self, earlier: Decision, outlook: Outlook, is_whole: bool) -> bool:
        """Late spans can only raise a trace's chance: by bringing something to judge, or a failed tool call."""
        if earlier.skip:
            return is_whole or not outlook.skip
        newly_failed = bool(outlook.failed_tools) and earlier.stratum != FAILED_TOOLS
        return is_whole and (newly_failed or (self._everything and earlier.rate < 1))

    def _note_late_failure(self, earlier: Decision, outlook: Outlook) -> None:
        if outlook.failed_tools and earlier.stratum not in ("", FAILED_TOOLS) and not earlier.late_failure:
            self._decisions.append(earlier._replace(late_failure=True))

    def _decide(
        self,
        entry: buffer.Due,
        summary: Summary,
        outlook: Outlook,
        earlier: Decision | None,
        traced_at: float,
        book: SegmentBook,
    ) -> None:
        decision = Decision(entry.trace_id, self._now, traced_at)
        skip = None if summary.is_unreadable else outlook.skip
        if skip or not summary.span_ids:
            return self._record(decision._replace(skip=skip or Skip.NOT_LLM), earlier)
        segments = book.segments_of(summary, outlook.model, traced_at)
        tool_failed, under_minimum = bool(outlook.failed_tools), book.under_minimum(segments, traced_at)
        chance = chance_of(self._sampling, tool_failed, summary.conditions_met, summary.trace_state, under_minimum)
        if self._thinning:
            self._demand["failed_tools" if tool_failed else "others"] += chance.rate
            chance = chance.thinned(self._thinning)
        # A reopened trace keeps its draw, so its chance overall is the higher of its two rates.
        chance = chance._replace(rate=1.0 if self._everything else max(chance.rate, earlier.rate if earlier else 0))
        drawn = is_drawn(self._sampling, entry.trace_id, chance.rate)
        if drawn:
            trace = copy_out(self._connection, entry, summary, self._decider.settings, self._decider.masker)
            if isinstance(trace, Skip):
                return self._record(decision._replace(skip=trace), earlier)
            failed_tools = tuple(map(self._decider.masker.text, outlook.failed_tools))
            sample = Sample(trace, traced_at, chance.stratum, chance.probability, segments, failed_tools)
            if earlier and earlier.sampled:
                self._reweigh(sample)
            else:
                self._samples.append(sample)
        book.count(segments, traced_at, drawn)
        spelled = orjson.dumps(segments, option=orjson.OPT_SORT_KEYS).decode()
        return self._record(decision._replace(segments=spelled, sampled=drawn, **chance._asdict()), earlier)

    def _record(self, decision: Decision, earlier: Decision | None) -> None:
        self._decisions.append(decision)
        for counted, sign in ((decision, 1), (earlier, -1)):
            if counted:
                count = self._counts[counted.cell]
                count.traces += sign
                count.weight += sign / counted.upstream
                count.sampled += sign * counted.sampled

    def _reweigh(self, sample: Sample) -> None:
        """A trace drawn at one chance and reopened at a higher one would otherwise stand for too many."""
        trace_id = sample.trace.trace_id
        samples.replace(self._connection, sample)
        jobs.restart(self._connection, trace_id, self._now)
        for old in verdicts.withdraw(self._connection, verdicts.Filter([trace_id])):
            new = dataclasses.replace(
                old, stratum=sample.stratum, sampling_probability=sample.probability, failed_tools=sample.failed_tools
            )
            verdicts.save(self._connection, [new])

    def _commit(self, decided: list[str]) -> None:
        connection = self._connection
        new = samples.add(connection, self._samples, self._now)
        jobs.add(connection, sorted(new), self._decider.rubrics, self._now)
        decisions.save(connection, self._decisions)
        buffer.keep_for_grace(connection, decided, self._now + self._sampling.grace_seconds)
        if self._decider.settings.inline_sinks:
            holds.release_unless_judging(connection, holds.lock(connection, decided), self._now)
        if late := sum(decision.late_failure for decision in self._decisions):
            state.increase(connection, state.LATE_FAILURES, late)
        traffic.add(connection, self._counts)
        if any(self._demand.values()):
            demand.add(connection, self._now, **self._demand)


def _own_time(summary: Summary, entry: buffer.Due) -> float:
    """The trace's start, unless its clock was plainly wrong; then its arrival."""
    started_at = summary.earliest[0] / 1e9 if summary.earliest else 0
    plausible = _EARLIEST_PLAUSIBLE < started_at < entry.last_seen_at + _CLOCK_SKEW_SECONDS
    return started_at if plausible else entry.first_seen_at
