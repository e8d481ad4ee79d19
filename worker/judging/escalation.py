"""Decides which of the cheap tier's judgments are escalated, that is, repeated by the strong tier."""

from collections import Counter, deque
from collections.abc import Iterable

from judgecore.draw import draw
from judgecore.prompt import is_flagged
from judgecore.settings.judges import Escalate
from judgecore.verdict import Escalation, Judgment

WINDOW = 1000


class RecentScores:
    """Holds a rubric's latest cheap-tier scores, among which a new score is ranked."""

    def __init__(self, oldest_first: Iterable[float] = ()) -> None:
        self._order = deque(oldest_first, maxlen=WINDOW)
        self._counts = Counter(self._order)

    def rank(self, score: float, tie_break: float) -> float:
        """Adds the score and returns its place in [0, 1), which is uniform however many scores tie."""
        if len(self._order) == WINDOW:
            oldest = self._order[0]
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]
        self._order.append(score)
        self._counts[score] += 1
        below = sum(count for other, count in self._counts.items() if other < score)
        return (below + tie_break * self._counts[score]) / len(self._order)


def reason_for_doubt(first: Judgment, rule: Escalate) -> Escalation | None:
    """Returns a reason to escalate that depends on this judgment alone, and not on chance or on other traffic."""
    # A trace that a provider has flagged is not sent again, since repeated hits can suspend the account.
    if first.tier == "code" or is_flagged(first.error):
        return None
    if first.score is None:
        return Escalation.UNUSABLE_REPLY
    if Escalation.ORDERS_DISAGREE in first.flags:
        return Escalation.ORDERS_DISAGREE
    if first.confidence is not None and first.confidence < rule.confidence_below:
        return Escalation.LOW_CONFIDENCE
    return None


def escalation_for(first: Judgment, rule: Escalate, recent: RecentScores, key: str) -> Escalation | None:
    """`key` names the trace and rubric; it seeds the tie-break and the audit."""
    if first.score is None or first.tier == "code":
        return reason_for_doubt(first, rule)
    rank = recent.rank(first.score, draw("tie", key))
    if reason := reason_for_doubt(first, rule):
        return reason
    if rank < rule.bottom_share:
        return Escalation.BOTTOM_SHARE
    return Escalation.AUDIT if draw("audit", key) < rule.audit_share else None
