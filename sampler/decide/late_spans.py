"""Counts spans that arrive after their trace was decided, leaving out repeats of spans that were already seen."""

from collections.abc import Collection

from judgecore.store.ingest.decisions import SamplingDecision

# A decision is kept for every trace, so it keeps only the last four bytes of each span id, and only so many ids.
_KEPT_DIGITS = 8
_MOST_KEPT_BYTES = 4 * 50_000


def id_suffixes(span_ids: Collection[str]) -> bytes:
    return bytes.fromhex("".join([span_id[-_KEPT_DIGITS:] for span_id in span_ids]))[-_MOST_KEPT_BYTES:]


def with_late_spans(decision: SamplingDecision, span_ids: Collection[str]) -> SamplingDecision:
    """Counts and remembers the new spans. If the decision kept no span ids, all the spans count as repeats."""
    kept = decision.span_ids or b""
    new = {span_id[-_KEPT_DIGITS:] for span_id in span_ids} - set(kept.hex(" ", _KEPT_DIGITS // 2).split())
    late_spans = decision.late_spans + (0 if decision.span_ids is None else len(new))
    return decision._replace(span_ids=(kept + id_suffixes(new))[-_MOST_KEPT_BYTES:], late_spans=late_spans)
