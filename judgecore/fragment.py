"""The unit that the span buffer stores. It is outside the store, so that using it does not import SQLAlchemy."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

BufferedSignal = Literal["traces", "logs"]


class Fragment(NamedTuple):
    """The part of one request that belongs to one trace. `body` is an OTLP request of `size` bytes, compressed.

    `has_llm` is false if it holds nothing that a judge could be shown, such as only HTTP and database spans.
    `has_evaluations` is true if it holds an evaluation or an annotation, which may be a user's feedback.
    """

    trace_id: str
    signal: BufferedSignal
    summary: bytes
    body: bytes
    size: int
    service: str = ""
    has_llm: bool = True
    has_evaluations: bool = False


def sizes_by_trace(fragments: Iterable[Fragment]) -> list[tuple[str, int]]:
    """Sums the sizes in order of trace id, so that two receivers lock shared traces in the same order."""
    sizes: dict[str, int] = defaultdict(int)
    for fragment in fragments:
        sizes[fragment.trace_id] += fragment.size
    return sorted(sizes.items())
