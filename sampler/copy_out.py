"""Copies a drawn trace out of the buffer: read in full, and masked."""

import logging

from sqlalchemy import Connection

from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store import buffer
from judgecore.trace import JudgedSpan, Skip, Trace, Transcript
from sampler.fragments import read_bodies
from sampler.summary import Summary

log = logging.getLogger(__name__)

MAX_TRACE_SPANS = 50_000
MAX_TRACE_BYTES = 256 * 2**20


def copy_out(
    connection: Connection, due: buffer.Due, summary: Summary, settings: Settings, masker: Masker
) -> Trace | Skip:
    """A trace that cannot be read comes back with a flaw, so that it ends as an unscored verdict, in plain sight."""
    spans = len(set(summary.span_ids))
    if spans > MAX_TRACE_SPANS or due.bytes > MAX_TRACE_BYTES:
        limits = f"{MAX_TRACE_SPANS:,} spans and {MAX_TRACE_BYTES >> 20} MiB"
        flaw = f"too_large: the trace has {spans:,} spans and {due.bytes >> 20} MiB; the limits are {limits}"
    else:
        bodies = buffer.bodies(connection, due.trace_id)
        try:
            trace = read_bodies(bodies, settings)
            return trace if isinstance(trace, Skip) else masker.trace(trace)
        except Exception as error:
            # The error's text could quote the trace, which is not masked yet.
            flaw = f"unreadable: reading the trace raised {type(error).__name__}"
            log.error("Trace %s is %s", due.trace_id, flaw)
    start_ns, end_ns, span_id = summary.earliest or (0, 0, "")
    return Trace(due.trace_id, spans, JudgedSpan(span_id, start_ns, end_ns), Transcript(), flaw)
