"""Turns a `Tally` of weighted sums into rate estimates with 95% confidence intervals.

Each verdict is weighted by the inverse of its sampling probability, so the weighted mean (the Hájek estimator) speaks
for all traffic. `audited` and `labelled` use prediction-powered inference: they add to the judge's rate its mean error
on a random sample that a better judge, or a person, has checked.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from judgecore.tally import Tally
from judgestats.estimates import Interval, Pairs, Sums, conversation_effect, corrected, weighted_mean, widened

# A sum below this is zero: subtracting a withdrawn verdict leaves rounding error, and no weight is below 1.
_EPSILON = 1e-3
_FEWEST_CHECKS = 20


class LabelComparison(NamedTuple):
    """A person's label of a verdict. `shift` is 1 if only the person passed it, -1 if only the judge did, else 0."""

    weight: float
    shift: int


def cheap_tier(sums: Tally) -> Interval | None:
    return weighted_mean(_cheap_passes(sums), _design_effect(sums)) if sums.first_w >= _EPSILON else None


def pass_rate(sums: Tally, usual: Tally) -> Interval | None:
    """Estimates the cascade's pass rate. `usual` covers the preceding weeks, and is used if the strong tier is down."""
    passes = Sums(sums.scored_w, sums.scored_ww, sums.pass_w, sums.pass_ww, sums.pass_ww)
    return _mean_with_pending(passes, sums, usual, "doubt_shift_w")


def mean_score(sums: Tally, usual: Tally) -> Interval | None:
    scores = Sums(sums.scored_w, sums.scored_ww, sums.score_w, sums.score_ww, sums.score_squared_ww)
    return _mean_with_pending(scores, sums, usual, "doubt_score_shift_w")


def audited(sums: Tally, plain: Interval | None) -> Interval | None:
    """Estimates the pass rate that the strong tier would give to all traffic, by correcting the `plain` rate."""
    size = audit_size(sums)
    if plain is None or size < _FEWEST_CHECKS:
        return None
    # The lowest-scoring share is escalated in full, so its correction is taken as known. The audit corrects the rest.
    known = sums.bottom_w * sums.bottom_shift_w / max(sums.bottom_done_w, _EPSILON) / sums.scored_w
    # Traces that only the strong tier could score are in `scored_w` and not `first_w`; they need no correction.
    confident = min(sums.first_w, sums.scored_w) - sums.doubt_waiting_w - sums.doubt_done_w - sums.bottom_w
    return corrected(
        Interval(*(bound + known for bound in plain)),
        sums.audit_shift_w / sums.audit_w,
        sums.audit_differs_w / sums.audit_w,
        size,
        reach=max(confident, 0) / sums.scored_w,
    )


def audit_size(sums: Tally) -> float:
    """Returns the audit's effective sample size, by Kish's formula."""
    return sums.audit_w**2 / sums.audit_ww if sums.audit_w > _EPSILON else 0


def labelled(checks: Sequence[LabelComparison], plain: Interval | None) -> Interval | None:
    """Estimates the pass rate that people would give to all traffic, by correcting the `plain` rate."""
    if plain is None or len(checks) < _FEWEST_CHECKS:
        return None
    total = sum(check.weight for check in checks)
    shift = sum(check.weight * check.shift for check in checks) / total
    differs = sum(check.weight * abs(check.shift) for check in checks) / total
    return corrected(plain, shift, differs, total**2 / sum(check.weight**2 for check in checks))


def _mean_with_pending(values: Sums[float], sums: Tally, usual: Tally, shift: str) -> Interval | None:
    """Imputes each escalation that awaits the strong tier: its cheap result plus the mean shift of finished ones."""
    if sums.scored_w < _EPSILON:
        return None
    source = sums if sums.doubt_done_w > sums.doubt_waiting_w else usual
    mean_shift: float = getattr(source, shift) / source.doubt_done_w if source.doubt_done_w > _EPSILON else 0.0
    share = sums.doubt_waiting_w / sums.scored_w
    mean = weighted_mean(values, _design_effect(sums), mean_shift * share)
    if sums.doubt_waiting_w < _EPSILON:
        return mean
    # The mean shift has sampling error too. With no finished escalation, every pending one may go either way.
    finished = source.doubt_done_w * sums.scored_w / sums.scored_ww
    return widened(mean, share / sqrt(1 + finished))


def _cheap_passes(sums: Tally) -> Sums[float]:
    return Sums(sums.first_w, sums.first_ww, sums.first_pass_w, sums.first_pass_ww, sums.first_pass_ww)


def _design_effect(sums: Tally) -> float:
    """Returns the design effect of clustering by conversation. It is measured on the cheap tier and used for both."""
    if sums.first_w < _EPSILON:
        return 1
    return conversation_effect(_cheap_passes(sums), Pairs(sums.pair_ww, sums.pair_pass_ww, sums.pair_both_ww))
