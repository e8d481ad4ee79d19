"""Computes what a verdict adds to the hourly sums from which every rate is estimated."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from judgecore.verdict import STRONG_JUDGE_CHANGED, Escalation, Judgment, Verdict

# A series is a (dimension, value) pair, such as ("feature", "search"). Three dimensions are not segments.
Series = tuple[str, str]
OVERALL: Series = ("", "")
STRATUM = "stratum"
FAILED_TOOL = "failed_tool"
TIME_OF_DAY = "time_of_day"
_LONGEST_TOOL_NAME = 100


class EvaluatorVersion(NamedTuple):
    """A rubric version with the judges that applied it. No rate mixes the verdicts of two of these."""

    rubric: str
    rubric_version: str
    judge_version: str

    @property
    def cheap_tier(self) -> "EvaluatorVersion":
        """The version of the cheap tier alone, which ignores the strong tier and the rules for escalating to it."""
        return self._replace(judge_version=self.judge_version.partition("/")[0])


class ReviewSums(NamedTuple):
    """Sums over the cheap tier's passes, or over its fails.

    `checked` ones have a strong verdict, and `unreviewed` ones have none although they had a chance of one. A name
    ending in `_u` sums the random reviews, each weighted by the unreviewed traffic that it stands for, which is
    (1 / review probability - 1) / sampling probability. One ending in `_uu` is weighted by the square of that.
    """

    checked_w: float
    overturned_w: float
    unreviewed_w: float
    review_u: float
    review_uu: float
    review_overturned_u: float
    review_overturned_uu: float
    review_score_shift_u: float


class Tally(NamedTuple):
    """Sums over verdicts. A name ending in `_w` is weighted by 1 / sampling probability, and `_ww` by its square."""

    verdicts: float = 0
    pending: float = 0
    all_w: float = 0
    all_ww: float = 0
    # These sum the cheap tier's scores, and `tool_` those of traces with a failed tool call.
    first_w: float = 0
    first_ww: float = 0
    first_pass_w: float = 0
    first_pass_ww: float = 0
    tool_w: float = 0
    tool_pass_w: float = 0
    # Over ordered pairs of those from one conversation and hour: all pairs, the first passed, both passed.
    pair_ww: float = 0
    pair_pass_ww: float = 0
    pair_both_ww: float = 0
    # These sum the judgments that `cascade_judgment` picks.
    scored: float = 0
    unscored: float = 0
    scored_w: float = 0
    scored_ww: float = 0
    pass_w: float = 0
    pass_ww: float = 0
    score_w: float = 0
    score_ww: float = 0
    score_squared_ww: float = 0
    # These sum the escalations that were certain. A `shift` is the strong tier's answer minus the cheap tier's.
    doubt_waiting_w: float = 0
    doubt_done_w: float = 0
    doubt_shift_w: float = 0
    doubt_score_shift_w: float = 0
    # These sum verdicts that were stored without a review probability: the bottom share, the audit and the others.
    bottom_w: float = 0
    bottom_done_w: float = 0
    bottom_shift_w: float = 0
    audit_w: float = 0
    audit_ww: float = 0
    audit_shift_w: float = 0
    audit_differs_w: float = 0
    unaudited_w: float = 0
    # These are the `ReviewSums` of the cheap tier's passes, and then of its fails.
    passes_checked_w: float = 0
    passes_overturned_w: float = 0
    passes_unreviewed_w: float = 0
    passes_review_u: float = 0
    passes_review_uu: float = 0
    passes_review_overturned_u: float = 0
    passes_review_overturned_uu: float = 0
    passes_review_score_shift_u: float = 0
    fails_checked_w: float = 0
    fails_overturned_w: float = 0
    fails_unreviewed_w: float = 0
    fails_review_u: float = 0
    fails_review_uu: float = 0
    fails_review_overturned_u: float = 0
    fails_review_overturned_uu: float = 0
    fails_review_score_shift_u: float = 0

    def reviews(self, passed: bool) -> ReviewSums:
        """Returns the sums of the cheap tier's passes, or of its fails."""
        return ReviewSums._make(getattr(self, name) for name in _REVIEW_FIELDS[passed].values())


_REVIEW_FIELDS = {
    passed: {name: f"{prefix}_{name}" for name in ReviewSums._fields}
    for passed, prefix in ((True, "passes"), (False, "fails"))
}


def total(parts: Iterable[Tally]) -> Tally:
    return Tally._make(map(sum, zip(Tally(), *parts, strict=True)))


def evaluator_version_of(verdict: Verdict) -> EvaluatorVersion:
    return EvaluatorVersion(verdict.rubric, verdict.rubric_version, verdict.judge_version)


def series_of(verdict: Verdict) -> Iterator[Series]:
    yield OVERALL
    yield STRATUM, verdict.stratum
    yield from verdict.segments.items()
    yield from {(FAILED_TOOL, name[:_LONGEST_TOOL_NAME]) for name in verdict.failed_tools}


def values_by_name(series: Iterable[Series]) -> dict[str, tuple[str, ...]]:
    return {name: tuple(value for _, value in its) for name, its in groupby(sorted(series), itemgetter(0))}


def series_named(segment: str | None) -> Series:
    dimension, _, value = (segment or "").partition("=")
    return dimension, value


def segment_name(series: Series) -> str | None:
    return None if series == OVERALL else "=".join(series)


def cascade_judgment(verdict: Verdict) -> Judgment:
    """Returns the judgment that the sums count. A failed review leaves the cheap one, as if it had not been drawn."""
    strong = _own_strong(verdict)
    if verdict.escalation not in (Escalation.BOTTOM_SHARE, Escalation.AUDIT):
        return strong or verdict.first
    # Without a review probability, the strong judgment has sums of its own.
    return strong if strong and strong.score is not None and verdict.review_probability else verdict.first


def _own_strong(verdict: Verdict) -> Judgment | None:
    """Returns the strong judgment, unless the strong judge was changed since, when it counts in no rate."""
    return None if verdict.strong and STRONG_JUDGE_CHANGED in verdict.strong.flags else verdict.strong


def tally(verdict: Verdict) -> Tally:
    """Returns all of the verdict's sums except those over pairs, which depend on other verdicts."""
    w = 1 / verdict.sampling_probability
    ww = w * w
    first, answer, pending = verdict.first, cascade_judgment(verdict), verdict.status == "pending"
    sums: dict[str, float] = {"verdicts": 1, "pending": int(pending), "all_w": w, "all_ww": ww}
    if first.score is not None:
        passed = bool(first.passed)
        sums.update(first_w=w, first_ww=ww, first_pass_w=w * passed, first_pass_ww=ww * passed)
        if verdict.failed_tools:
            sums.update(tool_w=w, tool_pass_w=w * passed)
        if verdict.review_probability is None:
            sums.update(_without_review_probability(verdict, first.score, w))
        elif verdict.review_probability:
            sums.update(_with_review_probability(verdict, first.score, w, verdict.review_probability))
    if (score := answer.score) is not None:
        passed = bool(answer.passed)
        sums.update(scored=1, scored_w=w, scored_ww=ww, pass_w=w * passed, pass_ww=ww * passed)
        sums.update(score_w=w * score, score_ww=ww * score, score_squared_ww=ww * score * score)
    elif not pending:
        sums["unscored"] = 1
    return Tally(**sums)


def _with_review_probability(verdict: Verdict, first_score: float, w: float, probability: float) -> dict[str, float]:
    names, strong = _REVIEW_FIELDS[bool(verdict.first.passed)], _own_strong(verdict)
    sums = _certain_escalation(verdict, first_score, w) if probability == 1 else {}
    if strong is None or strong.score is None:
        return sums if probability == 1 else {names["unreviewed_w"]: w}
    u, overturned = w * (1 / probability - 1), strong.passed != verdict.first.passed
    checked = ReviewSums(
        w, w * overturned, 0, u, u * u, u * overturned, u * u * overturned, u * (strong.score - first_score)
    )
    return sums | dict(zip(names.values(), checked, strict=True))


def _without_review_probability(verdict: Verdict, first_score: float, w: float) -> dict[str, float]:
    """Gives such a verdict the sums that it was stored with, so that replacing or withdrawing it leaves nothing."""
    strong = _own_strong(verdict)
    shift = None if strong is None or strong.score is None else w * (bool(strong.passed) - bool(verdict.first.passed))
    if verdict.escalation == Escalation.BOTTOM_SHARE:
        return {"bottom_w": w} if shift is None else {"bottom_w": w, "bottom_done_w": w, "bottom_shift_w": shift}
    if verdict.escalation == Escalation.AUDIT and shift is not None:
        return {"audit_w": w, "audit_ww": w * w, "audit_shift_w": shift, "audit_differs_w": abs(shift)}
    doubted = verdict.escalation not in (None, Escalation.AUDIT)
    return (doubted and _certain_escalation(verdict, first_score, w)) or {"unaudited_w": w}


def _certain_escalation(verdict: Verdict, first_score: float, w: float) -> dict[str, float]:
    strong = _own_strong(verdict)
    if strong is None or strong.score is None:
        return {} if strong else {"doubt_waiting_w": w}
    shift = w * (bool(strong.passed) - bool(verdict.first.passed))
    return {"doubt_done_w": w, "doubt_shift_w": shift, "doubt_score_shift_w": w * (strong.score - first_score)}
