"""Finds the few users or repeated requests whose verdicts of one day stand far out from all the others.

Such verdicts share one cause, so they are not independent evidence about the traffic as a whole.
"""

from collections.abc import Callable, Mapping, Sequence
from heapq import nlargest
from math import sqrt
from statistics import median
from typing import NamedTuple

# When more sources than this stand out together, it is an outage and none of them is a burst.
_MOST_SOURCES = 5
# A burst has this many times the excess failures of the largest source after those.
_TIMES_LARGER = 2
_Z = 3
_FEWEST_OTHERS = 20
# A request is a burst only at this many times its usual share, since a suggested prompt is sent every day.
_TIMES_USUAL_SHARE = 3


class Source(NamedTuple):
    """One user if `request` is None. Otherwise it is one request fingerprint, from one user or from nobody known."""

    user: str | None
    request: str | None


class Outcomes(NamedTuple):
    """Unweighted counts. `failures` are all the verdicts that are not a pass."""

    verdicts: float
    failures: float

    def without(self, part: "Outcomes") -> "Outcomes":
        return Outcomes(self.verdicts - part.verdicts, self.failures - part.failures)


class TrafficShare(NamedTuple):
    """A source's share of its services' verdicts on the day, and on each of the days before that had any verdicts."""

    today: float
    earlier: Sequence[float]

    @property
    def usual(self) -> float:
        return median(self.earlier or [self.today])

    @property
    def is_steady(self) -> bool:
        """Whether the source was there on every earlier day, and today is not far above its usual share."""
        return min(self.earlier, default=0) > 0 and self.today <= _TIMES_USUAL_SHARE * self.usual


def find_bursts(
    day: Outcomes, sources: Mapping[Source, Outcomes], share_of: Callable[[Source], TrafficShare]
) -> list[Source]:
    """Returns the sources that are bursts. `sources` need not list those with a single verdict."""
    found: list[Source] = []
    usual_share_left_out = 0.0
    for of_users in (True, False):
        users_found = {source.user for source in found}
        alike = {
            source: outcomes
            for source, outcomes in sources.items()
            if (source.request is None) == of_users and source.user not in users_found
        }
        excess = {source: _excess_failures(outcomes, day.without(outcomes)) for source, outcomes in alike.items()}
        largest = nlargest(_MOST_SOURCES + 1, excess, key=excess.__getitem__)
        ordinary = max(1, excess[largest.pop()]) if len(largest) > _MOST_SOURCES else 1
        for source in largest:
            others = day.without(alike[source])
            if excess[source] <= _TIMES_LARGER * ordinary or not _differs(alike[source], others):
                continue
            share = share_of(source)
            if not of_users and share.is_steady:
                continue
            # What is usually most of a service's traffic, such as a constant user id, is the application itself.
            if usual_share_left_out + share.usual < 0.5:
                found.append(source)
                usual_share_left_out += share.usual
                day = others
    return found


def _excess_failures(own: Outcomes, others: Outcomes) -> float:
    """How many failures more, or fewer, a source has than it would at the others' rate."""
    return abs(own.failures - own.verdicts * (others.failures + 1) / (others.verdicts + 2))


def _differs(own: Outcomes, others: Outcomes) -> bool:
    """A two-sample z-test of the failure rates."""
    if others.verdicts < _FEWEST_OTHERS:
        return False
    pooled = (own.failures + others.failures) / (own.verdicts + others.verdicts)
    error = sqrt(pooled * (1 - pooled) * (1 / own.verdicts + 1 / others.verdicts))
    return abs(own.failures / own.verdicts - others.failures / others.verdicts) > _Z * error
