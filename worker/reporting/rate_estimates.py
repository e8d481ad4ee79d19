"""The levels that a tally gives, each from one fixed instrument."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from judgecore.tally import Tally
from judgestats.estimates import Interval, Pairs, Sums, conversation_effect, corrected, weighted_mean, widened

# Sums that have had verdicts taken out again are left with rounding error, far below any weight.
_NOTHING = 1e-3
FEWEST_CHECKS = 20


class SecondOpinion(NamedTuple):
    """A person's label beside the cascade's verdict: `shift` is 1 if only the person passed it, -1 if only failed."""

    weight: float
    shift: int


def first_tier(sums: Tally) -> Interval | None:
    if sums.first_w < _NOTHING:
        return None
    return weighted_mean(_first_passes(sums), _effect(sums))


def pass_rate(sums: Tally, usual: Tally) -> Interval | None:
    """The fixed cascade's. `usual` is the rubric's tally over the preceding weeks, for use in an outage."""
    if sums.scored_w < _NOTHING:
        return None
    passes = Sums(sums.scored_w, sums.scored_ww, sums.pass_w, sums.pass_ww, sums.pass_ww)
    return _with_awaited(passes, sums, usual, "doubt_shift_w")


def mean_score(sums: Tally, usual: Tally) -> Interval | None:
    if sums.scored_w < _NOTHING:
        return None
    scores = Sums(sums.scored_w, sums.scored_ww, sums.score_w, sums.score_ww, sums.score_squared_ww)
    return _with_awaited(scores, sums, usual, "doubt_score_shift_w")


def audited(sums: Tally, plain: Interval | None) -> Interval | None:
    """What the strong tier would say of all the traffic."""
    size = audit_size(sums)
    if plain is None or size < FEWEST_CHECKS:
        return None
    known = sums.bottom_w * sums.bottom_shift_w / max(sums.bottom_done_w, _NOTHING) / sums.scored_w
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
    """How many equally weighted audits the weighted ones are worth."""
    return sums.audit_w**2 / sums.audit_ww if sums.audit_w > _NOTHING else 0


def labelled(checks: Sequence[SecondOpinion], plain: Interval | None) -> Interval | None:
    """What people would say of all the traffic."""
    if plain is None or len(checks) < FEWEST_CHECKS:
        return None
    total = sum(check.weight for check in checks)
    shift = sum(check.weight * check.shift for check in checks) / total
    differs = sum(check.weight * abs(check.shift) for check in checks) / total
    return corrected(plain, shift, differs, total**2 / sum(check.weight**2 for check in checks))


def _with_awaited(values: Sums[float], sums: Tally, usual: Tally, shift: str) -> Interval:
    """A doubted verdict that awaits the strong tier counts as its first judgment, moved as such verdicts are moved."""
    source = sums if sums.doubt_done_w > sums.doubt_waiting_w else usual
    mean_shift: float = getattr(source, shift) / source.doubt_done_w if source.doubt_done_w > _NOTHING else 0.0
    share = sums.doubt_waiting_w / sums.scored_w
    mean = weighted_mean(values, _effect(sums), mean_shift * share)
    if sums.doubt_waiting_w < _NOTHING:
        return mean
    # The mean shift is itself measured on a sample. With no strong verdict at all, every doubt may go either way.
    settled = source.doubt_done_w * sums.scored_w / sums.scored_ww
    return widened(mean, share / sqrt(1 + settled))


def _first_passes(sums: Tally) -> Sums[float]:
    return Sums(sums.first_w, sums.first_ww, sums.first_pass_w, sums.first_pass_ww, sums.first_pass_ww)


def _effect(sums: Tally) -> float:
    """Measured on the first tier, and taken to hold for the cascade."""
    if sums.first_w < _NOTHING:
        return 1
    return conversation_effect(_first_passes(sums), Pairs(sums.pair_ww, sums.pair_pass_ww, sums.pair_both_ww))
