"""Finds end users' feedback in `gen_ai.evaluation.result` events and in OpenInference annotations.

Automatic evaluators use the same events and attributes, so a result counts only if it says that it is a person's.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from judgecore.feedback import Feedback, Thumb
from judgecore.fragment import Fragment
from judgecore.settings.reading import ReadingSettings
from judgecore.trace import OWN_SCOPE
from sampler.otlp.records import Attributes, OtlpRequest, Span, TraceRequest, read_log, read_span, resources_in
from sampler.reading.content.payload import as_text
from sampler.reading.spans.ids import stated_ids, trace_ids

EVALUATION_EVENT = "gen_ai.evaluation.result"
# OpenInference numbers a span's results from 0 and requires a name, so a span that has any has one of these keys.
ANNOTATION_KEYS = frozenset(
    f"{scope}{noun}s.0.{noun}.name" for scope in ("", "trace.", "session.") for noun in ("annotation", "evaluation")
)
_ANNOTATION_KEY = re.compile(
    r"((?:trace\.|session\.)?(?:annotation|evaluation)s\.\d+)\.(?:annotation|evaluation)\.(\w+)"
)
_EVENT_FIELDS = {
    "gen_ai.evaluation.name": "name",
    "gen_ai.evaluation.score.value": "score",
    "gen_ai.evaluation.score.label": "label",
    "gen_ai.evaluation.explanation": "explanation",
    "annotator_kind": "annotator_kind",
}
# Names and labels are compared in lower case and without separators.
_SEPARATORS = re.compile(r"[\s_./-]")
_FEEDBACK_NAME = re.compile(r"(end)?(user|human|customer)(feedback|vote|thumbs?)|thumbs?(updown)?")
_HIGHER_IS_BETTER = ("feedback", "helpful", "helpfulness", "correctness", "quality")
_PLAIN_LABELS: dict[str, Thumb] = {
    **dict.fromkeys(("up", "thumbsup", "👍", "good", "like", "helpful", "correct", "pass"), "up"),
    **dict.fromkeys(("down", "thumbsdown", "👎", "bad", "dislike", "unhelpful", "incorrect", "fail"), "down"),
}
# What these mean depends on the name: under `hallucination`, "yes" or 1 is bad.
_RELATIVE_LABELS: dict[str, Thumb] = {
    **dict.fromkeys(("positive", "yes", "true"), "up"),
    **dict.fromkeys(("negative", "no", "false"), "down"),
}
_SCORES: dict[float, Thumb] = {1: "up", 0: "down", -1: "down"}


def feedback_in(request: OtlpRequest, fragments: Sequence[Fragment], reading: ReadingSettings) -> list[Feedback]:
    """`fragments` are those of the request. They tell whether any span needs to be read again. Nothing is masked."""
    is_flagged = any(fragment.has_evaluations for fragment in fragments)
    is_traces = isinstance(request, TraceRequest)
    if is_traces and not is_flagged:
        return []
    found: list[Feedback] = []
    for _, scopes in resources_in(request):
        for by_scope, messages in scopes:
            for message in () if by_scope.scope.name == OWN_SCOPE else messages:
                if is_traces:
                    found += _in_span(message, reading)
                # A log record without a trace id is in no fragment, but may name a conversation.
                elif is_flagged or message.event_name == EVALUATION_EVENT:
                    record = read_log(message, "")
                    if record.event_name == EVALUATION_EVENT:
                        found += _read(_event_result(record.attributes), record.trace_id, record.attributes, reading)
    return found


def _in_span(message: Any, reading: ReadingSettings) -> Iterator[Feedback]:
    span = read_span(message, "", {})
    attributes, trace_id = span.attributes, span.trace_id
    # Feedback on a span that has ended comes on a new span, which does no work of its own and links to its target.
    does_work = (
        "gen_ai.operation.name" in attributes or attributes.get("openinference.span.kind", "EVALUATOR") != "EVALUATOR"
    )
    if len(message.links) == 1 and not does_work:
        trace_id = message.links[0].trace_id.hex()
    for event in span.events:
        if event.name == EVALUATION_EVENT:
            yield from _read(_event_result(event.attributes), trace_id, attributes | event.attributes, reading)
    results: dict[str, Attributes] = defaultdict(dict)
    for key, value in () if ANNOTATION_KEYS.isdisjoint(attributes) else attributes.items():
        if match := _ANNOTATION_KEY.fullmatch(key):
            results[match[1]][match[2]] = value
    for prefix, result in results.items():
        yield from _read(result, "" if prefix.startswith("session.") else trace_id, attributes, reading)


def _event_result(attributes: Attributes) -> Attributes:
    """Is empty for a failed evaluation, and for a verdict of ours that has lost its scope on the way back."""
    if "error.type" in attributes or "tracejudge.rubric_version" in attributes:
        return {}
    return {field: attributes[key] for key, field in _EVENT_FIELDS.items() if key in attributes}


def _read(result: Attributes, trace_id: str, attributes: Attributes, reading: ReadingSettings) -> Iterator[Feedback]:
    """Without a valid trace id, the result is about the conversation that `attributes` name."""
    if not (value := _thumb(result)):
        return
    ids = trace_ids(*stated_ids([Span("", "", attributes=attributes)], [], reading))
    comment = as_text(result.get("explanation")) or None
    if len(trace_id) == 32 and trace_id.strip("0"):
        yield Feedback(trace_id, "", value, comment, ids.user_id)
    elif ids.conversation_id:
        yield Feedback("", ids.conversation_id, value, comment, ids.user_id)


def _thumb(result: Attributes) -> Thumb | None:
    name, label = (_SEPARATORS.sub("", as_text(result.get(field))).lower() for field in ("name", "label"))
    is_feedback = bool(_FEEDBACK_NAME.fullmatch(name))
    if result.get("annotator_kind", "HUMAN" if is_feedback else None) != "HUMAN":
        return None
    if label in _PLAIN_LABELS or not (is_feedback or name in _HIGHER_IS_BETTER):
        return _PLAIN_LABELS.get(label)
    if label:
        return _RELATIVE_LABELS.get(label)
    return _SCORES.get(score) if isinstance(score := result.get("score"), int | float) else None
