"""Builds the masked transcripts of sampled traces and conversations, in side processes when there is much to read."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store.ingest import buffer
from judgecore.store.ingest.turns import TurnRecord
from judgecore.trace import JudgedSpan, Skip, Trace, Transcript
from sampler import side_processes
from sampler.decide.conversations.held_turns import TurnsToRead, earlier_turns, load_turns
from sampler.decide.masked_reading import Flaw, UnreadTrace, UnreadTurns, read_masked
from sampler.decide.summary import Summary
from sampler.reading import Prescan
from sampler.reading.conversation import with_earlier_turns
from sampler.side_processes import DeadlineMissed, SideProcesses, SideProcessFailed

log = logging.getLogger(__name__)

MAX_TRACE_SPANS = 50_000
MAX_TRACE_BYTES = 256 * 2**20


class SampledTrace(NamedTuple):
    due: buffer.BufferedTrace
    summary: Summary
    prescan: Prescan


class BuiltTrace(NamedTuple):
    """`earlier_turns` are the traces whose text was added, and `text_since` is when any stored part of that arrived."""

    trace: Trace | Skip
    earlier_turns: tuple[str, ...] = ()
    text_since: float | None = None


class TranscriptBuilder:
    def __init__(self, settings: Settings, masker: Masker, processes: SideProcesses | None) -> None:
        self._settings = settings
        self._masker = masker
        self._processes = processes

    def build(
        self, connection: Connection, sampled: Sequence[SampledTrace], new_turns: Sequence[TurnRecord]
    ) -> list[BuiltTrace]:
        """A trace that cannot be read is returned with a flaw, so that users see an unscored verdict for it.

        One that is among `new_turns`, and carries no history, gets the earlier turns of its conversation.
        """
        readings: dict[str, Trace | Skip | Flaw] = {
            trace.due.trace_id: flaw for trace in sampled if (flaw := _too_large(trace))
        }
        sizes = {trace.due.trace_id: trace.due.bytes for trace in sampled if trace.due.trace_id not in readings}
        bodies = buffer.bodies(connection, sizes)
        prescans = {trace.due.trace_id: trace.prescan for trace in sampled if not trace.summary.is_unreadable}
        unread = {trace_id: UnreadTrace(parts, prescans.get(trace_id)) for trace_id, parts in bodies.items()}
        readings |= zip(bodies, self._read(list(unread.values()), [sizes[key] for key in bodies]), strict=True)
        without_history = {
            trace_id: unread[trace_id]
            for trace_id, read in readings.items()
            if isinstance(read, Trace) and not (read.flaw or read.transcript.history)
        }
        built = self._with_earlier_turns(connection, without_history, new_turns)
        # A trace with no bodies was erased a moment ago, and will not be committed.
        found = ((trace, readings.get(trace.due.trace_id, Skip.NO_CONTENT)) for trace in sampled)
        return [built.get(trace.due.trace_id) or BuiltTrace(_alone(trace, read)) for trace, read in found]

    def _with_earlier_turns(
        self, connection: Connection, unread: Mapping[str, UnreadTrace], new_turns: Sequence[TurnRecord]
    ) -> dict[str, BuiltTrace]:
        """Reads each trace again with the turns before it, so that all of them are masked together."""
        built = {}
        lone = [turn for turn in new_turns if turn.trace_id in unread]
        for group in buffer.in_rounds(earlier_turns(connection, lone, new_turns), _held_bytes):
            loaded = zip(group, load_turns(connection, group), strict=True)
            items = [item._replace(turn=unread[each.before]) for each, item in loaded]
            for each, read in zip(group, self._read(items, list(map(_held_bytes, group))), strict=True):
                if isinstance(read, Trace):
                    built[each.before] = BuiltTrace(read, each.trace_ids, each.stored and each.stored.arrived_at)
        return built

    def build_conversations(self, connection: Connection, wanted: Sequence[TurnsToRead]) -> list[Trace]:
        """Stitches each conversation's held turns onto those stored before. One that cannot be read gets a flaw."""
        readings = self._read(load_turns(connection, wanted), list(map(_held_bytes, wanted)))
        return [
            read if isinstance(read, Trace) else _flawed_conversation(each.turns, read)
            for each, read in zip(wanted, readings, strict=True)
        ]

    def _read(self, traces: Sequence[UnreadTrace | UnreadTurns], sizes: list[int]) -> list[Trace | Skip | Flaw]:
        if not self._processes or sum(sizes) <= side_processes.MIN_TASK_BYTES:
            return read_masked(traces, self._settings, self._masker)
        per_process = len(traces) // side_processes.COUNT + 1
        started = [
            self._processes.submit(sum(share_sizes), read_masked, share, self._settings, self._masker)
            for share, share_sizes in zip(chunks(traces, per_process), chunks(sizes, per_process), strict=True)
        ]
        with suppress(SideProcessFailed):
            return [reading for future in started for reading in future.result()]
        return [self._read_again(self._processes, trace, size) for trace, size in zip(traces, sizes, strict=True)]

    def _read_again(self, processes: SideProcesses, trace: UnreadTrace | UnreadTurns, size: int) -> Trace | Skip | Flaw:
        """Reads one trace alone, so that a trace on which reading hangs costs no other trace its verdict."""
        try:
            return processes.submit(size, read_masked, [trace], self._settings, self._masker).result()[0]
        except DeadlineMissed:
            return Flaw("unreadable: reading the trace did not finish in time")
        except SideProcessFailed:
            return read_masked([trace], self._settings, self._masker)[0]


def _too_large(sampled: SampledTrace) -> Flaw | None:
    spans, size = sampled.summary.span_count, sampled.due.bytes
    if spans <= MAX_TRACE_SPANS and size <= MAX_TRACE_BYTES:
        return None
    limits = f"{MAX_TRACE_SPANS:,} spans and {MAX_TRACE_BYTES >> 20} MiB"
    return Flaw(f"too_large: the trace has {spans:,} spans and {size >> 20} MiB; the limits are {limits}")


def _alone(sampled: SampledTrace, read: Trace | Skip | Flaw) -> Trace | Skip:
    """A trace that continues a conversation of which we hold nothing gets a note that says so."""
    if isinstance(read, Flaw):
        return _flawed(sampled, read)
    return with_earlier_turns(read, ()) if isinstance(read, Trace) and read.continues_response else read


def _flawed(sampled: SampledTrace, flaw: Flaw) -> Trace:
    log.warning("Trace %s is %s", sampled.due.trace_id, flaw.text)
    start_ns, end_ns, span_id = sampled.summary.earliest or (0, 0, "")
    span = JudgedSpan(span_id, start_ns, end_ns)
    return Trace(sampled.due.trace_id, sampled.summary.span_count, span, Transcript(), flaw.text)


def _flawed_conversation(turns: Sequence[TurnRecord], read: Skip | Flaw) -> Trace:
    flaw = read.text if isinstance(read, Flaw) else "unreadable: none of the conversation's turns could be read"
    log.warning("Conversation %s is %s", turns[-1].key, flaw)
    start_ns, end_ns, span_id = turns[-1].details.first_span
    return Trace(
        turns[-1].trace_id, 0, JudgedSpan(span_id, start_ns, end_ns), Transcript(), flaw, user_id=turns[-1].user_id
    )


def _held_bytes(wanted: TurnsToRead) -> int:
    return sum(turn.bytes for turn in wanted.turns if turn.is_held)
