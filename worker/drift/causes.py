"""Says why a rate moved, and which parts of the traffic account for it. No I/O, no clock."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from judgecore.alert import Alert, Cause, Culprit, RateChange
from judgecore.tally import FAILED_TOOL, OVERALL, STRATUM, segment_name, series_named
from judgestats import drift
from judgestats.causes import judge_moved, mix_effects, shares, standing_out
from judgestats.drift import PASSED, TESTS, WEIGHT, WEIGHT2
from judgestats.estimates import Floats
from worker.drift.history import TOOL_PASSED, TOOL_WEIGHT, History
from worker.drift.review import like_with_like

# A change is announced as soon as chance has added enough to it, so its real part can be well under the whole.
_ACCOUNTS_FOR = 0.4
_CLEARLY = 3
_MOST_CULPRITS = 3
# What the application runs, not what it is asked: a new one that does worse is a change in quality.
_RELEASES = ("model", "version")


def explain(history: History, alerts: Sequence[Alert], change: RateChange, rejudged: Sequence[float]) -> RateChange:
    """`rejudged` is how each item of the regression set has moved since before the change."""
    place = history.series.index(series_named(change.segment))
    days = history.days * (like_with_like(history, alerts)[WEIGHT, place] > 0)
    before, now = days @ TESTS[change.test].baseline, days @ TESTS[change.test].current
    change = replace(change, judge_checked=len(rejudged) >= drift.FEWEST or change.judge_version == "code")
    if judge_moved(rejudged, change.size * now[WEIGHT, place] / now[WEIGHT, 0]):
        return replace(change, cause="judge")
    cause, culprits = _in_the_traffic(history, place, before, now, change.size)
    return replace(change, cause=cause, culprits=tuple(culprits[:_MOST_CULPRITS]))


def _in_the_traffic(
    history: History, place: int, before: Floats, now: Floats, size: float
) -> tuple[Cause, list[Culprit]]:
    def places(*dimensions: str) -> list[int]:
        return [number for number, series in enumerate(history.series) if series[0] in dimensions]

    def by_share(candidates: list[int], scores: Floats) -> list[Culprit]:
        ranked = sorted(zip(-scores, candidates, strict=True))
        return [
            Culprit(name(each), "share", *(float(sums[WEIGHT, each] / sums[WEIGHT, 0]) for sums in (before, now)))
            for score, each in ranked
            if -score > max(scores) / 4 > 0
        ]

    def name(number: int) -> str:
        return segment_name(history.series[number]) or ""

    growth = now[WEIGHT] / now[WEIGHT, 0] - before[WEIGHT] / before[WEIGHT, 0]
    with_tool = [_by_tool_failure(sums[:, place]) for sums in (before, now)]
    if mix_effects(with_tool[0], with_tool[1]).sum() / size > _ACCOUNTS_FOR:
        tools, grew = places(FAILED_TOOL), np.sign(shares(with_tool[1]) - shares(with_tool[0]))[0]
        return "tool_failures", by_share(tools, growth[tools] * grew)
    if place:
        return "quality", []
    mixes = []
    for dimension in sorted({series[0] for series in history.series} - {OVERALL[0], FAILED_TOOL}):
        parts = places(dimension)
        effects = mix_effects(_with_rest(before, parts), _with_rest(now, parts), dimension not in _RELEASES) / size
        # Every trace has a stratum, which may only echo a segment, so a segment is the better name.
        mixes.append((effects.sum() * (0.9 if dimension == STRATUM else 1), parts, effects[:-1]))
    explained, parts, effects = max(mixes, key=lambda mix: mix[0], default=(0, [], growth))
    if explained > _ACCOUNTS_FOR:
        return "traffic_mix", by_share(parts, effects)
    apart = standing_out(before, now, before[:, 0], now[:, 0]) * np.sign(size)
    known = drift.size(before) >= drift.FEWEST
    previous = np.where(known, drift.rate(before), drift.rate(before[:, 0]))
    culprits = [
        Culprit(name(each), "pass_rate", float(previous[each]), float(drift.rate(now[:, each])))
        for each in np.argsort(-apart)
        if apart[each] > max(_CLEARLY, apart.max() / 2) and history.series[each][0] != STRATUM
    ]
    rolled_out = [each for each in places(*_RELEASES) if growth[each] > 0.2 and apart[each] <= _CLEARLY]
    return "quality", culprits + by_share(rolled_out, growth[rolled_out])


def _by_tool_failure(sums: Floats) -> Floats:
    """Two parts: the traces with a failed tool, and the rest."""
    failed = np.zeros_like(sums)
    failed[[WEIGHT, WEIGHT2, PASSED]] = sums[[TOOL_WEIGHT, TOOL_WEIGHT, TOOL_PASSED]]
    return np.stack([failed, sums - failed], axis=1)


def _with_rest(sums: Floats, parts: list[int]) -> Floats:
    """A segment is recorded only where it is known, so the traces without one make a last part."""
    return np.column_stack([sums[:, parts], np.maximum(sums[:, 0] - sums[:, parts].sum(axis=1), 0)])
