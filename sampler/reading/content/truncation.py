"""Recognises text that a backend or an SDK cut at its length limit."""

import re

from sampler.otlp.records import Span

_TEMPO_LIMIT = 2048
# A cut through a character leaves up to three bytes fewer, or a replacement character that takes three.
_NEAR_TEMPO_LIMIT = range(_TEMPO_LIMIT - 3, _TEMPO_LIMIT + 3)
_CUT_MARK = re.compile(r"(?:\.\.\.|…)\s?[\[(<]truncated[^\n]{0,40}$|<truncated due to size[^\n]{0,40}$", re.IGNORECASE)
_CLOSERS = tuple('.!?。！？"”)]}`')  # noqa: RUF001

ADVICE = (
    "Raise the limit that cut it: `distributor.max_attribute_bytes` in Tempo (2,048 by default), "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the application, or `max_content_bytes` in the anthropic SDK"
)
# Set on the resource by a pull whose backend returned only some of a trace's spans.
PARTIAL = "tracejudge.source.partial"


def is_at_a_limit(text: str) -> bool:
    """Tempo counts bytes. An SDK counts characters, up to a round number that someone chose."""
    return _is_at_tempo_limit(text) or (bool(text) and (len(text) % 100 == 0 or len(text) % 128 == 0))


def recorded_texts(spans: list[Span]) -> list[str]:
    holders = [span.attributes for span in spans] + [event.attributes for span in spans for event in span.events]
    return [value for attributes in holders for value in attributes.values() if isinstance(value, str)]


def looks_cut(text: str, texts: list[str]) -> bool:
    """Whether plain text was truncated: it says so, or it stops at the length where the trace's `texts` all stop."""
    if _CUT_MARK.search(text[-80:]):
        return True
    recorded = max(filter(text.endswith, texts), key=len, default="")
    if not is_at_a_limit(recorded):
        return False
    values = set(texts)
    if _is_at_tempo_limit(recorded) and max(map(_size, values)) in _NEAR_TEMPO_LIMIT:
        return not text.rstrip("\n").endswith(_CLOSERS) or sum(map(_is_at_tempo_limit, values)) > 1
    as_long = [len(value) for value in values if len(value) >= len(recorded)]
    return len(as_long) > 1 and max(as_long) == len(recorded)


def _is_at_tempo_limit(text: str) -> bool:
    size = _size(text) if len(text) < _NEAR_TEMPO_LIMIT.stop else 0
    return size == _TEMPO_LIMIT or (size in _NEAR_TEMPO_LIMIT and not text[-1].isascii())


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
