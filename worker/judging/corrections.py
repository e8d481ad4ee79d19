"""Works out what the strong tier would say of the cheap verdicts that it has not seen.

Those verdicts fall into a few groups, and each group is moved by the mean change that the strong tier made to the
group's other verdicts. A window with few such verdicts borrows some from longer windows, which keeps its rate steady.
The interval then allows for the cheap judge erring differently in this window than in those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import log, sqrt
from typing import NamedTuple

from judgecore.tally import Tally, cascade_judgment, tally
from judgecore.verdict import Verdict
from judgestats.estimates import Z95, Sums, spread_ratio

# A sum below this is zero: subtracting a withdrawn verdict leaves rounding error, and no weight is below 1.
EPSILON = 1e-3
# A window borrows until it has this many reviews in all, so that one review moves its rate by about two points at most.
_STEADY_REVIEWS = 50
# These size the allowance for a borrowed mean that does not fit. They were chosen with `benchmarks.review`.
_USUAL_MISFIT = 1 / 400
_UNEXPLAINED_PART = 0.25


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
    """The mean change that is applied to a group's unchecked verdicts, which are `share` of the traffic."""

    share: float = 0
    shift: float = 0
    score_shift: float = 0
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
    windows, traffic_change = (sums, *longer), _traffic_change(sums, longer)

    def of(group: Callable[[Tally], CheckedSample]) -> GroupCorrection:
        return _correction(sums, [group(each) for each in windows], traffic_change)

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
    return None if cascade_judgment(verdict).score is None else expected_rate(tally(verdict), applied)


def expected_rate(sums: Tally, applied: Corrections) -> float:
    """Returns the pass rate of any part of a window's verdicts, under the corrections of that window."""
    shifts = sum(weight * group.shift for weight, group in zip(_unchecked(sums), applied, strict=True))
    return (sums.pass_w + shifts + separate_shift(sums)) / sums.scored_w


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


def _correction(sums: Tally, samples: Sequence[CheckedSample], traffic_change: float) -> GroupCorrection:
    own, *longer = samples
    if min(own.unchecked_w, sums.scored_w) < EPSILON:
        return GroupCorrection()
    share = own.unchecked_w / sums.scored_w
    wanted, usual = _STEADY_REVIEWS * share, CheckedSample(0)
    for sample in reversed(longer):
        usual = _topped_up(sample, usual, wanted - sample.size)
    # The longer windows include the window's own reviews, which are no new evidence.
    others = usual.size - own.size
    used = _topped_up(own, usual, min(wanted - own.size, others))
    if not used.size:
        # Nothing is known of this group, so the margin is as large as the group.
        return GroupCorrection(share, variance=1 / Z95**2)
    borrowed = 1 - own.size / used.size
    # A quarter of a case is added, so that a sample in which nothing was overturned still varies.
    size = usual.size if borrowed else own.size
    spread = (size * (used.differs - used.shift**2) + 0.25) / (size + 1)
    unchecked = max(own.unchecked_w * sums.scored_w / sums.scored_ww, 1)
    variance = spread * (own.size / used.size**2 + 1 / unchecked)
    if borrowed:
        # The borrowed mean has its own sampling error, and is partly made of the window's own reviews.
        variance += spread * borrowed * (2 - borrowed) / usual.size
        # It may not fit this window, the more so if the window's reviews or its cheap verdicts are unusual.
        unexplained = max((own.shift - usual.shift) ** 2 - spread / own.size, 0) if own.size else 0
        misfit = spread * _USUAL_MISFIT + _UNEXPLAINED_PART * unexplained + (spread * traffic_change) ** 2
        variance += borrowed**2 * misfit
    return GroupCorrection(share, used.shift, used.score_shift, variance)


def _traffic_change(sums: Tally, longer: Sequence[Tally]) -> float:
    """Returns how far the cheap tier's log odds of a pass are from the usual ones, beyond what chance explains.

    The more traces are bad, the more of the cheap passes are wrong, so the odds of an overturn move about as far.
    """
    if not longer or min(sums.first_w, longer[0].first_w) < EPSILON:
        return 0
    own, usual = (_smoothed_counts(each) for each in (sums, longer[0]))
    change = log(own[0] / own[1] * usual[1] / usual[0])
    return sqrt(max(change**2 - 1 / own[0] - 1 / own[1], 0))


def _smoothed_counts(sums: Tally) -> tuple[float, float]:
    """Returns the effective numbers of the cheap tier's passes and fails, with one added to each."""
    scale = sums.first_w / sums.first_ww
    return sums.first_pass_w * scale + 1, (sums.first_w - sums.first_pass_w) * scale + 1


def _topped_up(own: CheckedSample, usual: CheckedSample, wanted: float) -> CheckedSample:
    """Adds up to `wanted` verdicts that are like the `usual` ones."""
    borrowed = min(wanted, usual.size)
    if borrowed <= 0:
        return own
    size = own.size + borrowed
    means = ((mine * own.size + theirs * borrowed) / size for mine, theirs in zip(own[2:], usual[2:], strict=True))
    return CheckedSample(own.unchecked_w, size, *means)
