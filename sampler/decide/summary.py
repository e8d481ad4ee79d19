"""Summarizes spans for sampling as they arrive, so that traces which are not sampled are never decoded again."""

import fnmatch
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from judgecore.settings import Settings
from judgecore.settings.sampling import attribute_text
from judgecore.trace import OWN_SCOPE
from sampler.decide.strata import condition
from sampler.feedback.telemetry import ANNOTATION_KEYS, EVALUATION_EVENT
from sampler.otlp.records import LogRecord, Span
from sampler.reading import PartialPrescan, Prescan, combine, prescan_part

log = logging.getLogger(__name__)

# With this key, rules and segments can use a span's name as if it were an attribute.
SPAN_NAME = "span.name"
_LONGEST_VALUE = 1000
# A span without a start time sorts after the others.
_NO_START = 2**63


@dataclass(slots=True)
class Summary:
    """Is stored as JSON under these field names. `glances` has each fragment's pre-scan, or None if that failed."""

    glances: list[PartialPrescan | None] = field(default_factory=list)
    span_ids: list[str] = field(default_factory=list)
    # These are the ids of parents in the same process. A root's parent id is empty.
    parent_ids: list[str] = field(default_factory=list)
    # These are the start, end and id of the first span.
    earliest: tuple[int, int, str] | None = None
    # Each segment has its best candidate so far: the rank of its key, the start of its span, and the value.
    segments: dict[str, tuple[int, int, str]] = field(default_factory=dict)
    conditions_met: list[str] = field(default_factory=list)
    trace_state: str = ""
    # These hold service keys: of the senders, and, by the id of each parent in another process, of the service called.
    services: list[str] = field(default_factory=list)
    remote_parents: dict[str, str] = field(default_factory=dict)

    @classmethod
    def merged(cls, stored: Iterable[bytes]) -> "Summary":
        whole, *others = list(map(_load_summary, stored)) or [cls()]
        for part in others:
            whole.glances += part.glances
            whole.span_ids += part.span_ids
            whole.parent_ids += part.parent_ids
            whole.conditions_met += part.conditions_met
            whole.services += part.services
            whole.remote_parents |= part.remote_parents
            whole.earliest = min(filter(None, (whole.earliest, part.earliest)), default=None)
            whole.trace_state = whole.trace_state or part.trace_state
            for name, candidate in part.segments.items():
                whole.offer_segment(name, candidate)
        return whole

    def offer_segment(self, name: str, candidate: tuple[int, int, str]) -> None:
        if name not in self.segments or candidate < self.segments[name]:
            self.segments[name] = candidate

    @property
    def span_count(self) -> int:
        return len(set(self.span_ids))

    @property
    def has_root(self) -> bool:
        return "" in self.parent_ids

    @property
    def has_local_root(self) -> bool:
        """Returns whether a span that was called from another process can take the place of the missing root.

        With open spans in several services it cannot, since some of them may be its caller's.
        """
        return bool(self.called_services) and not (self.has_open_spans and len(set(self.services)) > 1)

    @property
    def called_services(self) -> list[str]:
        """Lists the services whose caller's span has not arrived, if the trace has no root."""
        if not self.remote_parents or self.has_root:
            return []
        return sorted({self.remote_parents[parent] for parent in self.remote_parents.keys() - self.span_ids})

    @property
    def services_with_callers(self) -> set[str]:
        return {self.remote_parents[parent] for parent in self.remote_parents.keys() & self.span_ids}

    @property
    def has_open_spans(self) -> bool:
        """A span is sent when it ends, so a child without its parent suggests that the parent is still running."""
        # Below a root, a parent in another process is part of the trace too.
        expected = [*self.parent_ids, *self.remote_parents] if self.has_root else self.parent_ids
        return not {"", *self.span_ids}.issuperset(expected)

    @property
    def has_llm(self) -> bool:
        """Returns whether the trace may hold anything that a judge would be shown."""
        return any(part is None or part.has_llm or part.has_retrieval for part in self.glances)

    @property
    def is_unreadable(self) -> bool:
        return None in self.glances

    def prescan(self) -> Prescan:
        return combine([part for part in self.glances if part is not None])


_load_summary = TypeAdapter(Summary).validate_json


class Summarizer:
    """`saw_evaluations` tells whether the spans or log records last summarized may hold a user's feedback."""

    def __init__(self, settings: Settings) -> None:
        self._reading = settings.reading
        self._segments: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for name, keys in settings.sampling.segment_keys.items():
            for rank, key in enumerate(keys):
                self._segments[key].append((name, rank))
        self._patterns: dict[str, dict[str, re.Pattern[str]]] = defaultdict(dict)
        for when in [entry.when for entry in settings.sampling.rules + settings.sampling.upstream]:
            for key, patterns in when.items():
                for pattern in patterns:
                    # Brackets are literal: only * and ? are wildcards.
                    wildcard = fnmatch.translate(pattern.replace("[", "[[]"))
                    self._patterns[key][condition(key, pattern)] = re.compile(wildcard, re.IGNORECASE)
        self._keys_of_interest = frozenset([*self._segments, *self._patterns, *ANNOTATION_KEYS])
        self.saw_evaluations = False

    def summarize(self, spans: Sequence[Span], logs: Sequence[LogRecord]) -> Summary:
        prescan = self._prescan(spans, logs)
        spans = sorted((span for span in spans if span.scope != OWN_SCOPE), key=lambda span: span.start_ns or _NO_START)
        summary = outline(spans)
        summary.glances = [prescan]
        if spans:
            summary.earliest = (spans[0].start_ns or _NO_START, spans[0].end_ns, spans[0].span_id)
        self.saw_evaluations = bool(logs) and any(record.event_name == EVALUATION_EVENT for record in logs)
        resource = None
        for span in spans:
            if span.events and any(event.name == EVALUATION_EVENT for event in span.events):
                self.saw_evaluations = True
            summary.trace_state = summary.trace_state or span.trace_state
            if span.resource is not resource:
                resource = span.resource
                self._note_attributes(summary, resource, span)
            if not self._keys_of_interest.isdisjoint(span.attributes):
                self._note_attributes(summary, span.attributes, span)
            if SPAN_NAME in self._keys_of_interest:
                self._note_attributes(summary, {SPAN_NAME: span.name}, span)
        return summary

    def _prescan(self, spans: Sequence[Span], logs: Sequence[LogRecord]) -> PartialPrescan | None:
        try:
            return prescan_part(spans, logs, self._reading)
        except Exception as error:
            # One odd trace must not cost the others in its request. The error's text could quote the trace.
            log.error("Could not read part of trace %s: %s", (spans or logs)[0].trace_id, type(error).__name__)
            return None

    def _note_attributes(self, summary: Summary, attributes: dict[str, Any], span: Span) -> None:
        for key in self._keys_of_interest.intersection(attributes):
            self.saw_evaluations |= key in ANNOTATION_KEYS
            value = attributes[key]
            for item in value if isinstance(value, list) else [value]:
                if item is None or not (text := attribute_text(item)[:_LONGEST_VALUE]):
                    continue
                for name, rank in self._segments.get(key, ()):
                    summary.offer_segment(name, (rank, span.start_ns, text))
                for met, pattern in self._patterns.get(key, {}).items():
                    if met not in summary.conditions_met and pattern.match(text):
                        summary.conditions_met.append(met)


def outline(spans: Sequence[Span]) -> Summary:
    """Returns a summary with only the fields that tell when a trace is complete."""
    span_ids, parent_ids, services, remote_parents = [], set(), [], {}
    resource = None
    for span in spans:
        span_ids.append(span.span_id)
        if span.resource is not resource:
            resource = span.resource
            services.append(_service_key(resource))
        if span.parent_id and span.is_local_root:
            remote_parents[span.parent_id] = services[-1]
        else:
            parent_ids.add(span.parent_id)
    return Summary([], span_ids, list(parent_ids), services=services, remote_parents=remote_parents)


def _service_key(resource: dict[str, Any]) -> str:
    """The name is not masked yet and the key outlives the buffer, so it is a checksum."""
    return f"{zlib.crc32(str(resource.get('service.name')).encode()):08x}"
