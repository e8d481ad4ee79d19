"""Computes what a verdict adds to the hourly sums from which every rate is estimated."""

from collections.abc import Iterator
from typing import NamedTuple

from judgecore.verdict import STRONG_JUDGE_CHANGED, Escalation, Judgment, Verdict

# A series is a (dimension, value) pair, such as ("feature", "search"). Three dimensions are not segments.
Series = tuple[str, str]
OVERALL: Series = ("", "")
STRATUM = "stratum"
FAILED_TOOL = "failed_tool"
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
    # These sum escalations of doubtful judgments. A `shift` is the strong tier's answer minus the cheap tier's.
    doubt_waiting_w: float = 0
    doubt_done_w: float = 0
    doubt_shift_w: float = 0
    doubt_score_shift_w: float = 0
    # These sum confident cheap judgments that the strong tier checks, as the bottom share or as an audit.
    bottom_w: float = 0
    bottom_done_w: float = 0
    bottom_shift_w: float = 0
    audit_w: float = 0
    audit_ww: float = 0
    audit_shift_w: float = 0
    audit_differs_w: float = 0


def evaluator_version_of(verdict: Verdict) -> EvaluatorVersion:
    return EvaluatorVersion(verdict.rubric, verdict.rubric_version, verdict.judge_version)


def series_of(verdict: Verdict) -> Iterator[Series]:
    yield OVERALL
    yield STRATUM, verdict.stratum
    yield from verdict.segments.items()
    yield from {(FAILED_TOOL, name[:_LONGEST_TOOL_NAME]) for name in verdict.failed_tools}


def series_named(segment: str | None) -> Series:
    dimension, _, value = (segment or "").partition("=")
    return dimension, value


def segment_name(series: Series) -> str | None:
    return None if series == OVERALL else "=".join(series)


def cascade_judgment(verdict: Verdict) -> Judgment:
    """Returns the judgment that rates use. Escalation for the bottom share depends on other traces, so is ignored."""
    if verdict.escalation in (Escalation.BOTTOM_SHARE, Escalation.AUDIT):
        return verdict.first
    return _own_strong(verdict) or verdict.first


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
        if verdict.escalation:
            sums.update(_second_opinion(verdict, first.score, w))
    if (score := answer.score) is not None:
        passed = bool(answer.passed)
        sums.update(scored=1, scored_w=w, scored_ww=ww, pass_w=w * passed, pass_ww=ww * passed)
        sums.update(score_w=w * score, score_ww=ww * score, score_squared_ww=ww * score * score)
    elif not pending:
        sums["unscored"] = 1
    return Tally(**sums)


def _second_opinion(verdict: Verdict, first_score: float, w: float) -> dict[str, float]:
    strong = _own_strong(verdict)
    if strong is None or strong.score is None:
        if verdict.escalation == Escalation.BOTTOM_SHARE:
            return {"bottom_w": w}
        return {} if strong or verdict.escalation == Escalation.AUDIT else {"doubt_waiting_w": w}
    shift = w * (bool(strong.passed) - bool(verdict.first.passed))
    if verdict.escalation == Escalation.BOTTOM_SHARE:
        return {"bottom_w": w, "bottom_done_w": w, "bottom_shift_w": shift}
    if verdict.escalation == Escalation.AUDIT:
        return {"audit_w": w, "audit_ww": w * w, "audit_shift_w": shift, "audit_differs_w": abs(shift)}
    return {"doubt_done_w": w, "doubt_shift_w": shift, "doubt_score_shift_w": w * (strong.score - first_score)}
