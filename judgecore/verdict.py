"""The verdict record, and the judgment of each tier in it."""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from judgecore.feedback import Feedback
from judgecore.trace import Conversation, JudgedSpan, Scope

Tier = Literal["code", "cheap", "strong"]
Status = Literal["pending", "scored", "unscored"]
# Flags a strong judgment made by another judge than the one that was set up when the verdict was escalated.
STRONG_JUDGE_CHANGED = "strong_judge_changed"


class Escalation(StrEnum):
    UNUSABLE_REPLY = "unusable_reply"
    ORDERS_DISAGREE = "orders_disagree"
    LOW_CONFIDENCE = "low_confidence"
    BOTTOM_SHARE = "bottom_share"
    AUDIT = "audit"


@dataclass(frozen=True)
class Judgment:
    """One tier's answer: a label, a score and `passed`, or else an `error` written as "code: detail".

    `cost_usd` is None when the model's price is unknown. `flags` name caveats such as `same_family`.
    """

    tier: Tier
    model: str | None = None
    label: str | None = None
    score: float | None = None
    passed: bool | None = None
    reasoning: str | None = None
    confidence: float | None = None
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    flags: tuple[str, ...] = ()
    # For a conversation that went wrong, this is the number of the turn in which it did, counted from 1.
    failing_turn: int | None = None
    # If the transcript was shortened for the judge, this is the room that it had. Older verdicts have only the flag.
    cut_to_tokens: int | None = None

    @property
    def error_code(self) -> str | None:
        return self.error and self.error.partition(":")[0]


@dataclass(frozen=True)
class Verdict:
    """A trace or a conversation judged under one rubric version.

    It is pending while an escalation awaits the strong tier. A conversation's `trace_id` is its last turn's.
    `judge_version` changes with the models of either tier and with the rule for escalating, so that reports
    can tell a new judge from a change in quality. It is `replaced`, and counts in no rate, once a later revision of
    its conversation has a verdict under the same rubric version.
    """

    trace_id: str
    span: JudgedSpan
    rubric: str
    rubric_version: str
    judge_version: str
    traced_at: float
    judged_at: float
    stratum: str
    sampling_probability: float
    first: Judgment
    escalation: Escalation | None = None
    strong: Judgment | None = None
    segments: dict[str, str] = field(default_factory=dict)
    failed_tools: tuple[str, ...] = ()
    conversation_id: str | None = None
    user_id: str | None = None
    conversation: Conversation | None = None
    replaced: bool = False
    # The probability, fixed before the draw, that the strong tier is asked. It is 1 for a certain reason, 0 where the
    # strong tier is never asked, and None in verdicts that were stored before it was recorded.
    review_probability: float | None = None
    # Requests that differ only in numbers and ids share this hash. It is None in verdicts of earlier releases.
    request_fingerprint: str | None = None
    # This is added when a verdict is read for display. It is never stored with it, and no judge sees it.
    feedback: Feedback | None = None

    @property
    def scope(self) -> Scope:
        return "conversation" if self.conversation else "trace"

    @property
    def subject_id(self) -> str:
        """The id of what was judged, which is the `subject_id` of its sample."""
        return self.conversation.subject_id if self.conversation else self.trace_id

    @property
    def identity(self) -> tuple[str, str, str]:
        """At most one verdict is stored for each identity."""
        return self.subject_id, self.rubric, self.rubric_version

    @property
    def final(self) -> Judgment:
        return self.strong or self.first

    @property
    def status(self) -> Status:
        if self.escalation and not self.strong:
            return "pending"
        return "unscored" if self.final.score is None else "scored"

    @property
    def cost_usd(self) -> float | None:
        strong_cost = self.strong.cost_usd if self.strong else 0.0
        if self.first.cost_usd is None or strong_cost is None:
            return None
        return self.first.cost_usd + strong_cost

    @property
    def id(self) -> str:
        """Sixteen hex digits that are the same at every delivery: the id of the verdict's span."""
        return hashlib.blake2b("/".join(self.identity).encode(), digest_size=8).hexdigest()

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        final, conversation = self.final, self.conversation
        return {
            "trace_id": self.trace_id,
            "span_id": self.span.span_id,
            "rubric": self.rubric,
            "rubric_version": self.rubric_version,
            "status": self.status,
            "label": final.label,
            "score": final.score,
            "passed": final.passed,
            "reasoning": final.reasoning,
            "confidence": final.confidence,
            "tier": final.tier,
            "model": final.model,
            "escalation": self.escalation,
            "stratum": self.stratum,
            "sampling_probability": self.sampling_probability,
            "review_probability": self.review_probability,
            "cost_usd": self.cost_usd,
            "error": final.error,
            "flags": final.flags,
            "segments": self.segments,
            "traced_at": datetime.fromtimestamp(self.traced_at, UTC).isoformat(),
            "judged_at": datetime.fromtimestamp(self.judged_at, UTC).isoformat(),
            "scope": self.scope,
            "subject_id": self.subject_id,
            "conversation_id": self.conversation_id,
            "user_id": self.user_id,
            "trace_ids": conversation and conversation.trace_ids,
            "failing_turn": final.failing_turn,
            "revision": conversation and conversation.revision,
            "replaced": self.replaced,
            "feedback": self.feedback and self.feedback.record(),
            "judgments": [self.first, self.strong] if self.strong else [self.first],
        }
