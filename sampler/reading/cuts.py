"""Recognises text that a backend or an SDK cut at its length limit."""

import re
from collections.abc import Iterable

from sampler.otlp import Span

_TEMPO_LIMIT = 2048
# A cut through a character leaves up to three bytes fewer, or a replacement character that takes three.
_AT_TEMPO_LIMIT = range(_TEMPO_LIMIT - 3, _TEMPO_LIMIT + 3)
_SHORTEST_LIMIT = 100
_SAYS_SO = re.compile(r"(?:\.\.\.|…)\s?[\[(<]truncated[^\n]{0,40}$|<truncated due to size[^\n]{0,40}$", re.IGNORECASE)
_CLOSERS = tuple('.!?。！？"”)]}`')  # noqa: RUF001

ADVICE = (
    "Raise the limit that cut it: `distributor.max_attribute_bytes` in Tempo (2,048 by default), or "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the application"
)


def looks_cut(text: str, spans: Iterable[Span]) -> bool:
    """Plain text has no syntax to break, so the evidence is that it stops mid-sentence just where all values stop."""
    if _SAYS_SO.search(text[-80:]):
        return True
    if len(text) < _SHORTEST_LIMIT or text.rstrip().endswith(_CLOSERS):
        return False
    values = {value for span in spans for value in span.attributes.values() if isinstance(value, str)}
    if text not in values:
        return False
    size = _size(text)
    if size == _TEMPO_LIMIT or (size in _AT_TEMPO_LIMIT and not text[-1].isascii()):
        return max(map(_size, values)) in _AT_TEMPO_LIMIT
    is_round = len(text) % 100 == 0 or len(text) % 128 == 0
    longest = [len(value) for value in values if len(value) >= len(text)]
    return is_round and len(longest) > 1 and max(longest) == len(text)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
