"""Builds the masked transcripts of sampled traces from the buffer, in side processes when there is much to read."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store.ingest import buffer
from judgecore.trace import JudgedSpan, Skip, Trace, Transcript
from sampler import side_processes
from sampler.decide.masked_reading import Flaw, UnreadTrace, read_masked
from sampler.decide.summary import Summary
from sampler.reading import Prescan
from sampler.side_processes import DeadlineMissed, SideProcesses, SideProcessFailed

log = logging.getLogger(__name__)

MAX_TRACE_SPANS = 50_000
MAX_TRACE_BYTES = 256 * 2**20


class SampledTrace(NamedTuple):
    due: buffer.BufferedTrace
    summary: Summary
    prescan: Prescan


class TranscriptBuilder:
    def __init__(self, settings: Settings, masker: Masker, processes: SideProcesses | None) -> None:
        self._settings = settings
        self._masker = masker
        self._processes = processes

    def build(self, connection: Connection, sampled: Sequence[SampledTrace]) -> list[Trace | Skip]:
        """A trace that cannot be read is returned with a flaw, so that users see an unscored verdict for it."""
        readings: dict[str, Trace | Skip | Flaw] = {
            trace.due.trace_id: flaw for trace in sampled if (flaw := _too_large(trace))
        }
        sizes = {trace.due.trace_id: trace.due.bytes for trace in sampled if trace.due.trace_id not in readings}
        bodies = buffer.bodies(connection, sizes)
        prescans = {trace.due.trace_id: trace.prescan for trace in sampled if not trace.summary.is_unreadable}
        unread = [UnreadTrace(parts, prescans.get(trace_id)) for trace_id, parts in bodies.items()]
        readings |= zip(bodies, self._read(unread, [sizes[trace_id] for trace_id in bodies]), strict=True)
        # A trace with no bodies was erased a moment ago, and will not be committed.
        found = ((trace, readings.get(trace.due.trace_id, Skip.NO_CONTENT)) for trace in sampled)
        return [_flawed(trace, read) if isinstance(read, Flaw) else read for trace, read in found]

    def _read(self, traces: list[UnreadTrace], sizes: list[int]) -> list[Trace | Skip | Flaw]:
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

    def _read_again(self, processes: SideProcesses, trace: UnreadTrace, size: int) -> Trace | Skip | Flaw:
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


def _flawed(sampled: SampledTrace, flaw: Flaw) -> Trace:
    log.warning("Trace %s is %s", sampled.due.trace_id, flaw.text)
    start_ns, end_ns, span_id = sampled.summary.earliest or (0, 0, "")
    span = JudgedSpan(span_id, start_ns, end_ns)
    return Trace(sampled.due.trace_id, sampled.summary.span_count, span, Transcript(), flaw.text)
