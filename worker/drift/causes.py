"""Finds why a pass rate changed, and which segments account for it. It does no I/O.

A mix-rate (Kitagawa) decomposition splits the change into what comes from the segments' shares of the traffic and what
comes from their own pass rates. The first that applies is the cause: judge, tool failures, traffic mix, quality.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from judgecore.alert import Alert, Cause, Culprit, RateChange
from judgecore.tally import FAILED_TOOL, OVERALL, STRATUM, segment_name, series_named
from judgestats import drift
from judgestats.causes import judge_moved, mix_effects, part_z_scores, shares
from judgestats.drift import PASSED, TESTS, WEIGHT, WEIGHT2
from judgestats.estimates import Floats
from worker.drift.detection import without_known_changes
from worker.drift.history import TOOL_PASSED, TOOL_WEIGHT, History

# The share of a change that a cause must explain. It is low because the size at detection is biased upwards.
_EXPLAINED_SHARE = 0.4
# The z-score by which a segment's change must differ from that of the other traffic for it to be named.
_CULPRIT_Z = 3
_MOST_CULPRITS = 3
# These dimensions describe the application, not its traffic: a new value that does worse is a change in quality.
_RELEASES = ("model", "version")


def explain(history: History, alerts: Sequence[Alert], change: RateChange, rejudged: Sequence[float]) -> RateChange:
    """Adds the cause. `rejudged` is how each judge control set item's result has moved since before the change."""
    index = history.series.index(series_named(change.segment))
    days = history.days * (without_known_changes(history, alerts)[WEIGHT, index] > 0)
    before, now = days @ TESTS[change.test].baseline, days @ TESTS[change.test].current
    change = replace(change, judge_checked=len(rejudged) >= drift.FEWEST or change.judge_version == "code")
    if judge_moved(rejudged, change.size * now[WEIGHT, index] / now[WEIGHT, 0]):
        return replace(change, cause="judge")
    cause, culprits = _cause_in_traffic(history, index, before, now, change.size)
    return replace(change, cause=cause, culprits=tuple(culprits[:_MOST_CULPRITS]))


def _cause_in_traffic(
    history: History, index: int, before: Floats, now: Floats, size: float
) -> tuple[Cause, list[Culprit]]:
    def indexes(*dimensions: str) -> list[int]:
        return [number for number, series in enumerate(history.series) if series[0] in dimensions]

    def by_share(candidates: list[int], scores: Floats) -> list[Culprit]:
        ranked = sorted(zip(-scores, candidates, strict=True))
        return [
            Culprit(names[each], "share", *(float(sums[WEIGHT, each] / sums[WEIGHT, 0]) for sums in (before, now)))
            for score, each in ranked
            if -score > max(scores) / 4 > 0
        ]

    names = [segment_name(series) or "" for series in history.series]
    growth = now[WEIGHT] / now[WEIGHT, 0] - before[WEIGHT] / before[WEIGHT, 0]
    with_tool = [_by_tool_failure(sums[:, index]) for sums in (before, now)]
    if mix_effects(with_tool[0], with_tool[1]).sum() / size > _EXPLAINED_SHARE:
        tools, grew = indexes(FAILED_TOOL), np.sign(shares(with_tool[1]) - shares(with_tool[0]))[0]
        return "tool_failures", by_share(tools, growth[tools] * grew)
    if index:
        return "quality", []
    mixes = []
    for dimension in sorted({series[0] for series in history.series} - {OVERALL[0], FAILED_TOOL}):
        parts = indexes(dimension)
        effects = mix_effects(_with_rest(before, parts), _with_rest(now, parts), dimension not in _RELEASES) / size
        # A stratum may just mirror a segment, which tells the user more, so the stratum loses a close contest.
        mixes.append((effects.sum() * (0.9 if dimension == STRATUM else 1), parts, effects[:-1]))
    explained, parts, effects = max(mixes, key=lambda mix: mix[0], default=(0, [], growth))
    if explained > _EXPLAINED_SHARE:
        return "traffic_mix", by_share(parts, effects)
    z = part_z_scores(before, now, before[:, 0], now[:, 0]) * np.sign(size)
    known = drift.size(before) >= drift.FEWEST
    previous = np.where(known, drift.rate(before), drift.rate(before[:, 0]))
    culprits = [
        Culprit(names[each], "pass_rate", float(previous[each]), float(drift.rate(now[:, each])))
        for each in np.argsort(-z)
        if z[each] > max(_CULPRIT_Z, z.max() / 2) and history.series[each][0] != STRATUM
    ]
    rolled_out = [each for each in indexes(*_RELEASES) if growth[each] > 0.2 and z[each] <= _CULPRIT_Z]
    return "quality", culprits + by_share(rolled_out, growth[rolled_out])


def _by_tool_failure(sums: Floats) -> Floats:
    """Splits the sums into two columns: the traces with a failed tool call, and the rest."""
    failed = np.zeros_like(sums)
    failed[[WEIGHT, WEIGHT2, PASSED]] = sums[[TOOL_WEIGHT, TOOL_WEIGHT, TOOL_PASSED]]
    return np.stack([failed, sums - failed], axis=1)


def _with_rest(sums: Floats, parts: list[int]) -> Floats:
    """Returns the columns of `parts`, and a last one for the traces that have no value for their dimension."""
    return np.column_stack([sums[:, parts], np.maximum(sums[:, 0] - sums[:, parts].sum(axis=1), 0)])
