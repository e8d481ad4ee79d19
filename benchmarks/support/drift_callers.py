"""Scripts and heavy users on top of simulated traffic, taken through the real rule that finds bursts."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.support.drift_traffic import SEGMENTS, SERIES, Traffic, sums_of_one
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES
from judgecore.tally import OVERALL, STRATUM
from judgestats.bursts import Outcomes, Source, TrafficShare, find_bursts
from judgestats.drift import PASSED, WEIGHT
from judgestats.estimates import Floats, Mask
from worker.drift.bursts import USUAL_DAYS
from worker.drift.history import COLUMNS


class Caller(NamedTuple):
    """`request` is None if its requests vary. `share` of the traffic and `shift` of the pass rate are by hour."""

    user: str | None
    request: str | None
    segment: int
    share: Floats
    shift: Floats


class Evidence(NamedTuple):
    """`sums` leaves out each whole day's bursts. `so_far` adds what, at each hour, was not yet known to be one."""

    sums: Floats
    so_far: Floats


def with_callers(random: Generator, traffic: Traffic, sums: Floats, callers: list[Caller], has_rule: bool) -> Evidence:
    """Adds the callers to the `sums` of other traffic, in which no user or request comes twice."""
    sampled = float(traffic.successes_sampled[0])
    verdicts = random.poisson([each.share * traffic.traces * sampled for each in callers])
    rates = np.clip([traffic.judged_rate[0, each.segment] + each.shift for each in callers], 0, 1)
    failures = verdicts - random.binomial(verdicts, rates)
    # The axes of these counts are verdicts or failures, then caller, day and hour of the day.
    counts = np.array([verdicts, failures]).reshape(2, len(callers), -1, 24)
    strata = sums[:, [SERIES.index((STRATUM, name)) for name in (SUCCESSES, FAILED_TOOLS)]]
    others = np.array([sampled, 1]) @ np.array([strata[WEIGHT], strata[WEIGHT] - strata[PASSED]])
    running = counts.cumsum(axis=-1)
    totals = others.reshape(2, -1, 24).cumsum(axis=-1) + running.sum(axis=1)
    kept = ~_in_burst(callers, running, totals) if has_rule else np.ones(verdicts.shape, bool).reshape(counts.shape[1:])

    of_pass, of_failure = (sums_of_one(sampled, passed, COLUMNS) for passed in (True, False))
    amounts = np.array([of_pass, of_failure - of_pass])
    its_series = [(OVERALL, SEGMENTS[each.segment], (STRATUM, SUCCESSES)) for each in callers]
    belongs = np.array([[series in its for its in its_series] for series in SERIES], dtype=float)

    def as_sums(added: Floats) -> Floats:
        return np.tensordot(amounts, belongs @ added.reshape(2, len(callers), -1), (0, 0))

    kept_in_the_end = kept[..., -1:].astype(float)
    return Evidence(sums + as_sums(counts * kept_in_the_end), as_sums(running * (kept - kept_in_the_end)))


def _in_burst(callers: list[Caller], running: Floats, totals: Floats) -> Mask:
    """Says whether each caller is a burst, by day and hour, given the day's verdicts up to that hour."""
    places = {
        Source(each.user, request): place
        for place, each in enumerate(callers)
        for request in {None, each.request}
        if each.user or request
    }
    shares = (running[0] / np.maximum(totals[0], 1)).tolist()
    found = np.zeros(running.shape[1:], dtype=bool)
    for day, hour in np.argwhere(running[0].max(axis=0) > 1).tolist():

        def share_of(source: Source, day: int = day, hour: int = hour) -> TrafficShare:
            its = shares[places[source]]
            earlier = [hours[-1] for hours in its[max(day - USUAL_DAYS, 0) : day]]
            return TrafficShare(its[day][hour], earlier)

        now = running[:, :, day, hour].T.tolist()
        sources = {source: Outcomes(*now[place]) for source, place in places.items() if now[place][0] > 1}
        for source in find_bursts(Outcomes(*totals[:, day, hour].tolist()), sources, share_of):
            found[places[source], day, hour] = True
    return found


def weekly_script(
    random: Generator, hours: int, user: str | None, request: str | None, segment: int = 0, any_day: bool = False
) -> list[Caller]:
    """Fails every time, for 5% of one day's traffic a week. With `any_day`, it skips some weeks and doubles others."""
    days = np.arange(hours // 24 + 1)
    runs = random.random(len(days)) < 1 / 7 if any_day else days % 7 == random.integers(7)
    # Its days are those of another time zone, so most runs cross midnight in UTC.
    share = 0.05 * runs[(np.arange(hours) + random.integers(24)) // 24]
    return [Caller(user, request, segment, share, np.full(hours, -1.0))]


def heavy_users(random: Generator, hours: int, shares: list[float]) -> list[Caller]:
    """Each has a pass rate of its own, a volume and a rate that swing from day to day, and a very bad day a month."""

    def by_hour(daily: Floats) -> Floats:
        return np.repeat(daily, 24)

    days = hours // 24
    return [
        Caller(
            f"user {number}",
            None,
            number % len(SEGMENTS),
            by_hour(share * random.lognormal(-0.125, 0.5, days)),
            by_hour(random.normal(random.normal(-0.03, 0.05), 0.05, days) - 0.5 * (random.random(days) < 1 / 30)),
        )
        for number, share in enumerate(shares)
    ]
