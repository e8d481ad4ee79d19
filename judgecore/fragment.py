"""What the buffer holds. It is apart from the store, so that the processes that make and read it load no SQL."""

from typing import Literal, NamedTuple

Signal = Literal["traces", "logs"]


class Fragment(NamedTuple):
    """One trace's share of one request. `body` is an OTLP request of `size` bytes, compressed."""

    trace_id: str
    signal: Signal
    summary: bytes
    body: bytes
    size: int
