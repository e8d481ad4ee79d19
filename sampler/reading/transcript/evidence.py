"""Decides whether a trace holds enough to be scored. An answer counts as empty only if the trace shows that it was."""

import re

from judgecore.trace import Skip
from sampler.otlp.records import Span
from sampler.reading.content import truncation
from sampler.reading.content.messages import is_only_media
from sampler.reading.content.payload import as_text, first
from sampler.reading.spans.dialects import MODEL, TOOL
from sampler.reading.spans.unknown_keys import no_content_explanation, unread_keys
from sampler.reading.transcript.request_and_answer import Utterance
from sampler.reading.transcript.tree import Node

_OUTPUT_TOKENS = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_REASONING_TOKENS = ("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens")
# Providers count the tokens that open and close a turn, even one with nothing in it.
_TOKENS_OF_AN_EMPTY_REPLY = 4
_MEDIA_TOKENS = (
    *("gen_ai.usage.audio.output_tokens", "gen_ai.usage.output_audio_tokens", "gen_ai.usage.image.output_tokens"),
    "llm.token_count.completion_details.audio",
)
_ASKS_FOR_MEDIA = re.compile(r'modalities": ?\[[^\]]{0,40}"(?:audio|image)"', re.IGNORECASE)

_PARTIAL = "truncated: Tempo returned only part of the trace. Raise its `max_bytes_per_trace`"
_UNFINISHED = (
    "unfinished: the trace's root span never arrived and no span holds a finished answer. Check that the "
    "application flushes its spans before it exits, and that every service exports to tracejudge"
)
_DROPPED = (
    "truncated: the application's SDK dropped some of a span's attributes or events, and the {} with them. Raise "
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT in the application; both are 128 by default"
)
_RECORD_IT = "on the span, and name that attribute in `reading.output_keys`"
_MEDIA = (
    "not_recorded: the reply was speech, an image or a file, and the trace holds no text of it. Record a transcript "
    f"or a description {_RECORD_IT}"
)
_STREAM = (
    "not_recorded: the reply was a stream or another object, and the trace does not hold its text. Instrument "
    f"the model's client, or record the joined text {_RECORD_IT}"
)
_UNRECORDED_PARTS = (
    "not_recorded: the model wrote a reply of a kind that its instrumentation leaves out, such as speech. Record its "
    f"text {_RECORD_IT}"
)
_NO_REPLY = (
    "not_recorded: the trace holds the request, but no span records a reply. Switch on the capture of outputs in "
    f"the application, or record the reply {_RECORD_IT}"
)


def missing_evidence(request: Utterance, answer: Utterance, main: list[Node], spans: list[Span]) -> Skip | str | None:
    """Returns why any score would mislead, as "code: cause and fix". `main` is the spans that are not inside a tool."""
    if any(span.resource.get(truncation.PARTIAL) for span in spans):
        return _PARTIAL
    texts = truncation.recorded_texts(spans)
    for name, end in (("request", request), ("answer", answer)):
        if end.is_cut and end.node and _lost_some(end.node.span):
            return _DROPPED.format(name)
        if end.is_cut or truncation.looks_cut(end.text, texts):
            return f"truncated: the {name} was cut short before it reached tracejudge. {truncation.ADVICE}"
    if answer.text:
        return _MEDIA if is_only_media(answer.text) else None
    models = [node for node in main if node.is_recorded_call]
    runs = sorted((node for node in main if node.run is node), key=lambda node: node.span.end_ns)
    # The last model call, a framework's record of that call, and the last run are where an answer would be.
    outer = [model.parent for model in models[-1:] if model.parent and model.parent.kind is MODEL]
    holders = [*models[-1:], *outer, *runs[-1:]]
    ended_badly = any(node.observation.has_failed() for node in main if node in holders or not node.parent)
    if models and runs and _lost_its_answer(runs[-1], models[-1], main):
        # What the last model said has been dealt with, and whatever the run said next is not in the trace.
        holders = runs[-1:]
    cause = None if ended_badly else _why_unanswered(holders)
    if cause in (None, _NO_REPLY) and not _has_ended(request, spans):
        return _UNFINISHED
    return cause


def _why_unanswered(holders: list[Node]) -> Skip | str | None:
    """Returns None if the trace shows how the run ended: with a tool call, or with an empty reply."""
    if any(node.output.items for node in holders):
        return None
    if any(_lost_some(node.span) for node in holders):
        return _DROPPED.format("answer")
    if any(node.output.content.is_stream for node in holders):
        return _STREAM
    if any(map(_made_media, holders)):
        return _MEDIA
    if any(map(_wrote_unrecorded_parts, holders)):
        return _UNRECORDED_PARTS
    if any(node.output.content.messages or node.observation.has_empty_output() for node in holders):
        return None
    if keys := [key for node in holders for key in unread_keys(node.observation.attributes)]:
        return f"not_recorded: no reply was found, but {no_content_explanation(dict.fromkeys(keys))}"
    return Skip.NO_CONTENT if any(map(_is_withheld, holders)) else _NO_REPLY


def _lost_its_answer(run: Node, last_model: Node, main: list[Node]) -> bool:
    is_lost = not run.output.items and (run.output.content.is_stream or _lost_some(run.span))
    return is_lost and any(node.kind is TOOL and node.span.start_ns >= last_model.span.end_ns for node in main)


def _lost_some(span: Span) -> bool:
    return bool(span.dropped_attributes or span.dropped_events or any(e.dropped_attributes for e in span.events))


def _made_media(node: Node) -> bool:
    attributes = node.observation.attributes
    if attributes.get("gen_ai.output.type") in ("speech", "image") or _count(node, _MEDIA_TOKENS):
        return True
    return any(_ASKS_FOR_MEDIA.search(as_text(value)) for value in attributes.values())


def _wrote_unrecorded_parts(node: Node) -> bool:
    """Instrumentations leave out the parts that they do not know, such as speech, but still count their tokens."""
    messages = node.output.content.messages
    if not messages or not all(isinstance(message, dict) and message.get("parts") == [] for message in messages):
        return False
    has_stopped = messages[-1].get("finish_reason") in (None, "stop", "end_turn")
    return has_stopped and _count(node, _OUTPUT_TOKENS) - _count(node, _REASONING_TOKENS) > _TOKENS_OF_AN_EMPTY_REPLY


def _is_withheld(node: Node) -> bool:
    """Whether a model replied, but its instrumentation was told to record only the prompt."""
    is_redacted = node.observation.attributes.get("output.value") == "__REDACTED__"
    return is_redacted or (_count(node, _OUTPUT_TOKENS) > 0 and not node.observation.output_keys)


def _count(node: Node, keys: tuple[str, ...]) -> float:
    try:
        return float(first(node.observation.attributes, keys))
    except (TypeError, ValueError):
        return 0


def _has_ended(request: Utterance, spans: list[Span]) -> bool:
    """A span is sent when it ends, so the work is over once the root, or this service's own top span, has come."""
    by_id = {span.span_id: span for span in spans}
    above = by_id.pop(request.node.span.span_id, None) if request.node else None
    while above and not above.is_local_root:
        above = by_id.pop(above.parent_id, None)
    return above is not None or any(not span.parent_id for span in spans)
