"""Copies drawn traces out of the buffer: read in full, and masked."""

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
from sampler.decide.masked_reading import Flaw, Unread, read_masked
from sampler.decide.summary import Summary
from sampler.reading import Prescan
from sampler.side_processes import DeadlineMissed, SideProcesses, SideProcessFailed

log = logging.getLogger(__name__)

MAX_TRACE_SPANS = 50_000
MAX_TRACE_BYTES = 256 * 2**20


class SampledTrace(NamedTuple):
    due: buffer.BufferedTrace
    summary: Summary
    outlook: Prescan


class TranscriptBuilder:
    def __init__(self, settings: Settings, masker: Masker, processes: SideProcesses | None) -> None:
        self._settings = settings
        self._masker = masker
        self._processes = processes

    def copy_out(self, connection: Connection, drawn: Sequence[SampledTrace]) -> list[Trace | Skip]:
        """A trace that cannot be read comes back with a flaw, so that it ends as an unscored verdict, in sight."""
        readings: dict[str, Trace | Skip | Flaw] = {
            each.due.trace_id: flaw for each in drawn if (flaw := _too_large(each))
        }
        sizes = {each.due.trace_id: each.due.bytes for each in drawn if each.due.trace_id not in readings}
        bodies = buffer.bodies(connection, sizes)
        outlooks = {each.due.trace_id: each.outlook for each in drawn if not each.summary.is_unreadable}
        unread = [Unread(parts, outlooks.get(trace_id)) for trace_id, parts in bodies.items()]
        readings |= zip(bodies, self._read(unread, [sizes[trace_id] for trace_id in bodies]), strict=True)
        # A trace with no bodies was erased a moment ago, and will not be committed.
        found = [readings.get(each.due.trace_id, Skip.NO_CONTENT) for each in drawn]
        return [
            _flawed(each, read) if isinstance(read, Flaw) else read for each, read in zip(drawn, found, strict=True)
        ]

    def _read(self, traces: list[Unread], sizes: list[int]) -> list[Trace | Skip | Flaw]:
        if not self._processes or sum(sizes) <= side_processes.WORTH_HANDING_OVER_BYTES:
            return read_masked(traces, self._settings, self._masker)
        each = len(traces) // side_processes.COUNT + 1
        started = [
            self._processes.submit(sum(share_sizes), read_masked, share, self._settings, self._masker)
            for share, share_sizes in zip(chunks(traces, each), chunks(sizes, each), strict=True)
        ]
        with suppress(SideProcessFailed):
            return [reading for future in started for reading in future.result()]
        return [self._read_again(self._processes, trace, size) for trace, size in zip(traces, sizes, strict=True)]

    def _read_again(self, processes: SideProcesses, trace: Unread, size: int) -> Trace | Skip | Flaw:
        """By itself, so that a trace on which reading hangs costs no other trace its verdict."""
        try:
            return processes.submit(size, read_masked, [trace], self._settings, self._masker).result()[0]
        except DeadlineMissed:
            return Flaw("unreadable: reading the trace did not finish in time")
        except SideProcessFailed:
            return read_masked([trace], self._settings, self._masker)[0]


def _too_large(drawn: SampledTrace) -> Flaw | None:
    spans, size = drawn.summary.span_count, drawn.due.bytes
    if spans <= MAX_TRACE_SPANS and size <= MAX_TRACE_BYTES:
        return None
    limits = f"{MAX_TRACE_SPANS:,} spans and {MAX_TRACE_BYTES >> 20} MiB"
    return Flaw(f"too_large: the trace has {spans:,} spans and {size >> 20} MiB; the limits are {limits}")


def _flawed(drawn: SampledTrace, flaw: Flaw) -> Trace:
    log.warning("Trace %s is %s", drawn.due.trace_id, flaw.text)
    start_ns, end_ns, span_id = drawn.summary.earliest or (0, 0, "")
    span = JudgedSpan(span_id, start_ns, end_ns)
    return Trace(drawn.due.trace_id, drawn.summary.span_count, span, Transcript(), flaw.text)
