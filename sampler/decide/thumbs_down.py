"""Raises the sampling rate of what a user gave a thumbs-down, as far as the budget allows."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.feedback import THUMBS_DOWN
from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.ingest.counts import traffic
from judgecore.thinning import Thinning
from judgecore.times import HOUR
from judgecore.trace import Scope
from sampler.decide.strata import SamplingRate, matching_rule


class ThumbsDownRate(NamedTuple):
    """`demand` is what each one adds to the forecast of spending. Together they ask no more than the random sample."""

    rate: float = 1.0
    demand: float = 0.0


def thumbs_down_rate(
    connection: Connection,
    sampling: Sampling,
    thinning: Thinning | None,
    scope: Scope,
    now: float,
    new: tuple[int, int],
) -> ThumbsDownRate:
    """The rate is 1, except that under thinning thumbs-downs get at most as many places as the random sample.

    `new` counts the traces or conversations being decided: all of them, and those with a thumbs-down. No count here
    depends on a random draw, so the rate is a true probability.
    """
    if not (thinning and new[1]):
        return ThumbsDownRate()
    recent = {name: n.traces for (skip, name), n in traffic.totals(connection, now - HOUR, scope).items() if not skip}
    random_sample = (sum(recent.values()) + new[0]) * (sampling.successes or Sampling().successes)
    demand = min(random_sample / (recent.get(THUMBS_DOWN, 0) + new[1]), 1 / thinning.others)
    is_certain = thinning.others == 1 or demand == 1 / thinning.others
    return ThumbsDownRate(1.0 if is_certain else demand * thinning.others, demand)


def with_thumbs_down(chance: SamplingRate, rate: float, sampling: Sampling, met: Collection[str]) -> SamplingRate:
    """Traffic that the rules leave out stays out: its complaints alone would drag down the rate of the rest."""
    if not chance.rate and (matching_rule(sampling, met) or any(rule.rate for rule in sampling.rules)):
        return chance
    stratum = FAILED_TOOLS if chance.stratum == FAILED_TOOLS else THUMBS_DOWN
    return chance._replace(stratum=stratum, rate=max(chance.rate, rate))
