"""Works out what the strong tier would say of the cheap verdicts that it has not seen.

Those verdicts fall into a few groups, and each group is moved by the mean change that the strong tier made to the
group's other verdicts. A window with few such verdicts borrows some from longer windows, which keeps its rate steady.
The interval borrows far less, because the cheap judge's errors change when the traffic does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from judgecore.tally import Tally, cascade_judgment, tally
from judgecore.verdict import Verdict
from judgestats.estimates import Z95, Sums, spread_ratio

# A sum below this is zero: subtracting a withdrawn verdict leaves rounding error, and no weight is below 1.
EPSILON = 1e-3
# A window borrows until it has this many reviews in all, so that one review moves its rate by about a point at most.
_STEADY_REVIEWS = 100
# The interval counts the longer windows as this many reviews of each group.
_BORROWED_FOR_INTERVAL = 2


class CheckedSample(NamedTuple):
    """The verdicts of a group that the strong tier has seen, and the weight of those that they stand for.

    `size` is their effective number. `shift` is the mean of the strong tier's pass (1 or 0) minus the cheap tier's,
    `differs` the share on which the two differ, and `score_shift` the mean difference of their scores.
    """

    unchecked_w: float
    size: float = 0
    shift: float = 0
    differs: float = 0
    score_shift: float = 0


class GroupCorrection(NamedTuple):
    """The mean change that is applied to a group's unchecked verdicts, which are `share` of the traffic.

    The interval of the change has its middle at `centre`, and has this `variance`.
    """

    share: float = 0
    shift: float = 0
    score_shift: float = 0
    centre: float = 0
    variance: float = 0


class Corrections(NamedTuple):
    """The last two groups hold the verdicts that were stored without a review probability."""

    passes: GroupCorrection
    fails: GroupCorrection
    awaiting_strong: GroupCorrection
    awaiting_bottom: GroupCorrection
    unaudited: GroupCorrection


def corrections(sums: Tally, *longer: Tally) -> Corrections:
    """`longer` are the sums to borrow from, narrowest first. Each of them may include the one before it."""
    windows = (sums, *longer)

    def of(group: Callable[[Tally], CheckedSample]) -> GroupCorrection:
        return _correction(sums, [group(each) for each in windows])

    # With no audit at all, nothing says that there was a strong tier.
    was_audited = any(each.audit_w > EPSILON for each in windows)
    return Corrections(
        of(partial(reviewed, passed=True)),
        of(partial(reviewed, passed=False)),
        of(_escalated_for_certain),
        of(_bottom_share),
        of(audited_sample) if was_audited else GroupCorrection(),
    )


def expected_pass(verdict: Verdict, applied: Corrections) -> float | None:
    """Returns what the verdict counts as. The weighted mean of this over a window's verdicts is its pass rate."""
    answer = cascade_judgment(verdict)
    if answer.score is None:
        return None
    own = tally(verdict)
    shifts = sum(weight * group.shift for weight, group in zip(_unchecked(own), applied, strict=True))
    return bool(answer.passed) + (shifts + separate_shift(own)) / own.scored_w


def separate_shift(sums: Tally) -> float:
    """Returns the strong tier's changes that `pass_w` lacks: those to verdicts stored without a review probability."""
    return sums.bottom_shift_w + sums.audit_shift_w


def reviewed(sums: Tally, passed: bool) -> CheckedSample:
    """Returns the random reviews of the cheap tier's passes, or of its fails."""
    own = sums.reviews(passed)
    if min(own.review_u, own.review_uu) < EPSILON:
        return CheckedSample(own.unreviewed_w)
    overturns = Sums(own.review_u, own.review_uu, own.review_overturned_u, *[own.review_overturned_uu] * 2)
    size, share = own.review_u**2 / own.review_uu / spread_ratio(overturns), own.review_overturned_u / own.review_u
    return CheckedSample(
        own.unreviewed_w, size, -share if passed else share, share, own.review_score_shift_u / own.review_u
    )


def audited_sample(sums: Tally) -> CheckedSample:
    if sums.audit_w < EPSILON:
        return CheckedSample(sums.unaudited_w)
    size, shift = sums.audit_w**2 / sums.audit_ww, sums.audit_shift_w / sums.audit_w
    return CheckedSample(sums.unaudited_w, size, shift, sums.audit_differs_w / sums.audit_w, shift)


def _escalated_for_certain(sums: Tally) -> CheckedSample:
    return _finished(sums, sums.doubt_waiting_w, sums.doubt_done_w, sums.doubt_shift_w, sums.doubt_score_shift_w)


def _bottom_share(sums: Tally) -> CheckedSample:
    waiting_w = sums.bottom_w - sums.bottom_done_w
    return _finished(sums, waiting_w, sums.bottom_done_w, sums.bottom_shift_w, sums.bottom_shift_w)


def _finished(sums: Tally, waiting_w: float, done_w: float, shift_w: float, score_shift_w: float) -> CheckedSample:
    """The sums do not say how many of these escalations were overturned, so at least half are assumed to be."""
    if done_w < EPSILON:
        return CheckedSample(waiting_w)
    size, shift = done_w * sums.all_w / sums.all_ww, shift_w / done_w
    return CheckedSample(waiting_w, size, shift, max(abs(shift), 0.5), score_shift_w / done_w)


def _unchecked(sums: Tally) -> tuple[float, ...]:
    """Returns the unchecked weight of each group, in the order of `Corrections`."""
    waiting_bottom = sums.bottom_w - sums.bottom_done_w
    return sums.passes_unreviewed_w, sums.fails_unreviewed_w, sums.doubt_waiting_w, waiting_bottom, sums.unaudited_w


def _correction(sums: Tally, samples: Sequence[CheckedSample]) -> GroupCorrection:
    own, *longer = samples
    if min(own.unchecked_w, sums.scored_w) < EPSILON:
        return GroupCorrection()
    share = own.unchecked_w / sums.scored_w
    usual = CheckedSample(0)
    for sample in reversed(longer):
        usual = _topped_up(sample, usual, _STEADY_REVIEWS * share - sample.size)
    steady = _topped_up(own, usual, _STEADY_REVIEWS * share - own.size)
    # In an outage of the strong tier, borrowed reviews also stand in for those that are still to come.
    missing = sums.pending * share - own.size
    evidence = _topped_up(own, usual, min(max(_BORROWED_FOR_INTERVAL, missing), usual.size - own.size))
    if not evidence.size:
        # Nothing is known of this group, so the margin is as large as the group.
        return GroupCorrection(share, variance=1 / Z95**2)
    # Half an overturned verdict and half an upheld one are added, so that a sample with none of either still varies.
    spread = max((each.size * (each.differs - each.shift**2) + 0.25) / (each.size + 1) for each in (evidence, steady))
    unchecked = own.unchecked_w * sums.scored_w / sums.scored_ww
    variance = spread * (1 / max(evidence.size, 1) + 1 / max(unchecked, 1))
    return GroupCorrection(share, steady.shift, steady.score_shift, evidence.shift, variance)


def _topped_up(own: CheckedSample, usual: CheckedSample, wanted: float) -> CheckedSample:
    """Adds up to `wanted` verdicts that are like the `usual` ones."""
    borrowed = min(wanted, usual.size)
    if borrowed <= 0:
        return own
    size = own.size + borrowed
    means = ((mine * own.size + theirs * borrowed) / size for mine, theirs in zip(own[2:], usual[2:], strict=True))
    return CheckedSample(own.unchecked_w, size, *means)
