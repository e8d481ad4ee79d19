"""Builds the attributes under which a verdict appears in telemetry. An attribute whose value is None is omitted."""

from collections.abc import Collection
from itertools import count
from typing import Any

from judgecore.masking.placeholders import PLACEHOLDER
from judgecore.verdict import Verdict

EVENT_NAME = "gen_ai.evaluation.result"
_EVALUATION_NAME = "gen_ai.evaluation.name"
# Tempo cuts every attribute at this many bytes.
_EXPLANATION_BYTES = 2048
_GAP = b" [...] "


def span_attributes(verdict: Verdict) -> dict[str, Any]:
    """Returns the verdict span's attributes: those of the event, and the same under OpenInference's names."""
    return {
        **event_attributes(verdict),
        **_openinference(verdict, 0),
        "openinference.span.kind": "EVALUATOR",
        # Phoenix, MLflow and Langfuse show this first when the span is opened.
        "output.value": summary(verdict),
        "output.mime_type": "text/plain",
    }


def event_attributes(verdict: Verdict) -> dict[str, Any]:
    return {
        **_standard(verdict),
        "gen_ai.response.id": verdict.span.response_id,
        "gen_ai.conversation.id": session_id(verdict),
        "error.type": verdict.final.error_code,
        **_under("tracejudge", details(verdict)),
    }


def inline_attributes(verdict: Verdict, taken: Collection[str] = ()) -> dict[str, Any]:
    """Returns the attributes to add to the application's own span. Its existing keys, `taken`, are not overwritten.

    The standard keys hold one result, so they go to the first scored verdict. There is no `error.type`, which would
    blame the application for the judge's failure.
    """
    final = verdict.final
    result = {"label": final.label, "score": final.score, "explanation": _explanation(verdict)}
    added = _under(f"tracejudge.{verdict.rubric}", result | details(verdict))
    if verdict.status == "scored":
        added |= _openinference(verdict, next(i for i in count() if f"evaluations.{i}.evaluation.name" not in taken))
        if _EVALUATION_NAME not in taken:
            added |= _standard(verdict)
    return {key: value for key, value in added.items() if value is not None and key not in taken}


def details(verdict: Verdict) -> dict[str, Any]:
    """Returns the fields that no standard names. The backends' own scores carry them as metadata."""
    final = verdict.final
    found = {
        "rubric_version": verdict.rubric_version,
        "status": verdict.status,
        "passed": final.passed,
        "tier": final.tier,
        "judge_model": final.model,
        "confidence": final.confidence,
        "escalation": verdict.escalation and verdict.escalation.value,
        "flags": ",".join(final.flags) or None,
        "error": final.error,
        "stratum": verdict.stratum,
        "sampling_probability": verdict.sampling_probability,
        "cost_usd": verdict.cost_usd,
        "judged_at": verdict.judged_at,
    }
    if conversation := verdict.conversation:
        found |= {
            "scope": verdict.scope,
            "conversation_id": verdict.conversation_id,
            "turns": len(conversation.trace_ids),
            "failing_turn": final.failing_turn,
            "revision": conversation.revision,
        }
    if verdict.strong:
        first = verdict.first
        found |= {
            "cheap_model": first.model,
            "cheap_label": first.label,
            "cheap_score": first.score,
            "cheap_confidence": first.confidence,
            "cheap_reasoning": first.reasoning,
            "cheap_error": first.error,
        }
    return {name: value for name, value in found.items() if value is not None}


def session_id(verdict: Verdict) -> str | None:
    """Returns the id of a judged conversation, unless it is masked: a backend would take that for a new session."""
    is_usable = verdict.conversation and not PLACEHOLDER.search(verdict.conversation_id or "")
    return verdict.conversation_id if is_usable else None


def summary(verdict: Verdict) -> str:
    final = verdict.final
    return f"Not scored: {final.error}" if final.error else f"{final.label}: {final.reasoning or ''}"


def annotator_kind(verdict: Verdict) -> str:
    return "CODE" if verdict.final.tier == "code" else "LLM"


def _standard(verdict: Verdict) -> dict[str, Any]:
    return {
        _EVALUATION_NAME: verdict.rubric,
        "gen_ai.evaluation.score.value": verdict.final.score,
        "gen_ai.evaluation.score.label": verdict.final.label,
        "gen_ai.evaluation.explanation": _explanation(verdict),
    }


def _openinference(verdict: Verdict, position: int) -> dict[str, Any]:
    final = verdict.final
    evaluation = {
        "name": verdict.rubric,
        "score": final.score,
        "label": final.label,
        "explanation": final.reasoning,
        "annotator_kind": annotator_kind(verdict),
    }
    return _under(f"evaluations.{position}.evaluation", evaluation)


def _explanation(verdict: Verdict) -> str | None:
    """A judge cites evidence and then concludes, so a long explanation loses its middle rather than its end."""
    reasoning = verdict.final.reasoning
    if reasoning is None or len(encoded := reasoning.encode()) <= _EXPLANATION_BYTES:
        return reasoning
    half = (_EXPLANATION_BYTES - len(_GAP)) // 2
    return (encoded[:half] + _GAP + encoded[-half:]).decode(errors="ignore")


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in values.items()}
