"""Reads sampled traces in full and masks them. This may run in a side process, so its values must be picklable."""

from typing import NamedTuple

import orjson

from judgecore.fragment import BufferedSignal
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.trace import Skip, Trace
from sampler.otlp.fragments import read_bodies
from sampler.reading import Prescan

# This excludes repeats and images. It is many times any judge's context, and a worker holds hundreds of transcripts.
MAX_TRANSCRIPT_BYTES = 16 * 2**20


class UnreadTrace(NamedTuple):
    bodies: list[tuple[BufferedSignal, bytes]]
    prescan: Prescan | None


class Flaw(NamedTuple):
    text: str


def read_masked(traces: list[UnreadTrace], settings: Settings, masker: Masker) -> list[Trace | Skip | Flaw]:
    def read(unread: UnreadTrace) -> Trace | Skip | Flaw:
        try:
            trace = read_bodies(unread.bodies, settings, unread.prescan)
            if isinstance(trace, Skip):
                return trace
            if (size := len(orjson.dumps(trace.transcript))) > MAX_TRANSCRIPT_BYTES:
                return Flaw(f"too_large: its text is {size >> 20} MiB; the limit is {MAX_TRANSCRIPT_BYTES >> 20} MiB")
            return masker.trace(trace)
        except Exception as error:
            # The error's text could quote the trace, which is not masked yet.
            return Flaw(f"unreadable: reading the trace raised {type(error).__name__}")

    return list(map(read, traces))
