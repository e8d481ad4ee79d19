"""Decides which of the cheap tier's judgments are escalated, that is, repeated by the strong tier.

A judgment in doubt is always escalated. The others are reviewed at random, each with a known probability, so that the
reviews can correct the pass rate of all the traffic.
"""

from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from math import sqrt
from typing import NamedTuple

from judgecore.draw import draw
from judgecore.prompt import is_flagged
from judgecore.settings.judges import Escalate
from judgecore.times import DAY
from judgecore.verdict import Escalation, Judgment, Verdict

WINDOW = 1000
# At low volume the review share is raised to give this many reviews a day, but never above the share that follows.
DAILY_REVIEWS = 20
_MOST_RAISED_SHARE = 0.5
# This part of the review share is spread evenly, so that no kind of verdict goes unreviewed.
_EVEN_PART = 0.25
_CONFIDENCE_BANDS = (0.85, 0.95)
# A kind of verdict is taken to be like the others with its label until it has about this many reviews of its own.
_PRIOR_REVIEWS = 10
# A verdict's priority is compared with the mean priority of about this many recent ones.
_RECENT_PRIORITIES = 200


class EscalationChoice(NamedTuple):
    """`probability` is the chance that the verdict had of being escalated, whether or not it was."""

    reason: Escalation | None
    probability: float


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


class OverturnRates:
    """Estimates from past reviews how often the strong tier overturns each kind of cheap verdict."""

    def __init__(self, verdicts: Iterable[Verdict] = ()) -> None:
        self._reviewed: Counter[object] = Counter()
        self._overturned: Counter[object] = Counter()
        for verdict in verdicts:
            if verdict.escalation == Escalation.AUDIT and verdict.status == "scored":
                for group in verdict.first.label, _kind(verdict):
                    self._reviewed[group] += 1
                    self._overturned[group] += verdict.final.passed != verdict.first.passed

    def of(self, verdict: Verdict) -> float:
        # With no review yet, every kind starts at the same rate.
        rate = 0.1
        for group in verdict.first.label, _kind(verdict):
            rate = (self._overturned[group] + _PRIOR_REVIEWS * rate) / (self._reviewed[group] + _PRIOR_REVIEWS)
        return rate


def _kind(verdict: Verdict) -> tuple[str | None, int, str]:
    return verdict.first.label, bisect(_CONFIDENCE_BANDS, verdict.first.confidence or 0), verdict.stratum


class EscalationPolicy:
    """Chooses which of one rubric's verdicts are escalated."""

    def __init__(self, rule: Escalate, scores_oldest_first: Iterable[float] = ()) -> None:
        self._rule = rule
        self._scores = RecentScores(scores_oldest_first)
        self._overturn_rates = OverturnRates()
        self._stored_by_day: Mapping[int, float] = {}
        self._seen_by_day: Counter[int] = Counter()
        self._priorities = 0
        self._mean_priority = 0.0

    def learn(self, strong_verdicts: Iterable[Verdict], verdicts_by_day: Mapping[int, float]) -> None:
        """Takes in what all the workers have stored. Days are counted from the epoch."""
        self._overturn_rates, self._stored_by_day = OverturnRates(strong_verdicts), verdicts_by_day

    def choose(self, verdict: Verdict) -> EscalationChoice:
        first, rule, key = verdict.first, self._rule, f"{verdict.subject_id}/{verdict.rubric}"
        reason = reason_for_doubt(first, rule)
        if first.score is None or first.tier == "code":
            return EscalationChoice(reason, 1.0 if reason else 0.0)
        if rule.bottom_share and self._scores.rank(first.score, draw("tie", key)) < rule.bottom_share:
            reason = reason or Escalation.BOTTOM_SHARE
        if reason:
            return EscalationChoice(reason, 1.0)
        probability = self._review_probability(verdict) if rule.audit_share is None else rule.audit_share
        return EscalationChoice(Escalation.AUDIT if draw("audit", key) < probability else None, probability)

    def _review_probability(self, verdict: Verdict) -> float:
        # The square root of the error rate is Neyman's allocation, which gives the narrowest interval. The weight is
        # under the root too, which costs the overall rate little and leaves reviews for the strata sampled in full.
        priority = sqrt(self._overturn_rates.of(verdict) / verdict.sampling_probability)
        self._priorities = min(self._priorities + 1, _RECENT_PRIORITIES)
        self._mean_priority += (priority - self._mean_priority) / self._priorities
        share = review_share(self._rule, self._count_daily_volume(int(verdict.traced_at // DAY)))
        # Only what is left above the share can be spread unevenly, so that a share of 1 reviews every verdict.
        uneven = (1 - _EVEN_PART) * (1 - share)
        return min(share * (1 - uneven + uneven * priority / self._mean_priority), 1.0)

    def _count_daily_volume(self, day: int) -> float:
        """Counts one more verdict. Its day may have only just begun, so the days beside it are looked at too."""
        self._seen_by_day[day] += 1
        return max(max(self._seen_by_day[each], self._stored_by_day.get(each, 0)) for each in (day - 1, day, day + 1))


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


def review_share(rule: Escalate, verdicts_a_day: float) -> float:
    """Returns the share that is reviewed at random, of the verdicts that are not escalated for certain."""
    if rule.audit_share is not None:
        return rule.audit_share
    raised = min(DAILY_REVIEWS / max(verdicts_a_day, 1), _MOST_RAISED_SHARE)
    return rule.review_share and max(rule.review_share, raised)


def expected_escalated_share(rule: Escalate, unsure: float, verdicts_a_day: float) -> float:
    """Returns the share of a rubric's cheap verdicts that go to the strong tier, when `unsure` of them are in doubt."""
    rest = (1 - unsure) * (1 - rule.bottom_share)
    return 1 - rest * (1 - review_share(rule, verdicts_a_day * rest))
