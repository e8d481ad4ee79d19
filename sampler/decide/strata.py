"""Works out a trace's stratum and sampling probability, and whether it is sampled."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from judgecore.draw import draw
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES, Rule, Sampling
from judgecore.thinning import Thinning

_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})(?![0-9a-f])")


class SamplingRate(NamedTuple):
    """`rate` is tracejudge's sampling rate, and `upstream` is the share of such traces that earlier samplers kept."""

    stratum: str
    rate: float
    upstream: float = 1.0

    @property
    def probability(self) -> float:
        return self.rate * self.upstream

    def thinned(self, thinning: Thinning) -> "SamplingRate":
        factor = thinning.failed_tools if self.stratum == FAILED_TOOLS else thinning.others
        return self._replace(rate=self.rate * factor)


def condition(key: str, pattern: str) -> str:
    """Returns the text with which a trace's summary records that one of its spans met a condition."""
    return f"{key}={pattern}"


def sampling_rate_of(
    sampling: Sampling,
    tool_failed: bool,
    met: Collection[str] = (),
    trace_state: str = "",
    factor: float = 1,
) -> SamplingRate:
    """The probability is fixed here, before the random choice, which keeps weighted rates unbiased."""
    rule = matching_rule(sampling, met)
    if tool_failed:
        stratum = FAILED_TOOLS
        rate = rule.failed_tools if rule and rule.failed_tools is not None else sampling.failed_tools
    else:
        stratum, rate = (rule.name, rule.rate) if rule else (SUCCESSES, sampling.successes)
    return SamplingRate(
        stratum, rate and min(rate * factor, 1.0), _upstream_rate(sampling, tool_failed, met, trace_state)
    )


def matching_rule(sampling: Sampling, met: Collection[str]) -> Rule | None:
    return next((rule for rule in sampling.rules if _matches(rule.when, met)), None)


def is_sampled(sampling: Sampling, trace_id: str, rate: float) -> bool:
    """Hashes the id, since an upstream sampler has already used the id's own bits."""
    return draw(sampling.salt, trace_id) < rate


def sampling_threshold(trace_state: str) -> str:
    """Returns only the part of a trace state that gives the upstream rate. The rest is not masked, and is not kept."""
    threshold = _THRESHOLD.search(trace_state)
    return f"ot=th:{threshold[1]}" if threshold else ""


def _matches(when: Mapping[str, tuple[str, ...]], met: Collection[str]) -> bool:
    return all(any(condition(key, pattern) in met for pattern in patterns) for key, patterns in when.items())


def _upstream_rate(sampling: Sampling, tool_failed: bool, met: Collection[str], trace_state: str) -> float:
    if trace_state and (threshold := _THRESHOLD.search(trace_state)):
        claimed = (2**56 - int(threshold[1].ljust(14, "0"), 16)) / 2**56
        # An end user's request can carry a trace state, and one absurd weight would distort every reported rate.
        if claimed >= sampling.least_claimed_rate:
            return claimed
    for upstream in sampling.upstream:
        if _matches(upstream.when, met):
            return (tool_failed and upstream.failed_tools) or upstream.rate
    return 1.0
