"""Assigns traces to segments, limits the number of segment values, and tracks each segment's daily minimum."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache

from sqlalchemy import Connection

from judgecore.settings.sampling import OTHER_VALUE, Sampling
from judgecore.store.ingest.counts import segments as store
from judgecore.tally import TIME_OF_DAY
from judgecore.times import DAY
from sampler.decide.new_variants import NewVariants
from sampler.decide.summary import Summary

_LONGEST_VALUE = 100
_TIMES_OF_DAY = ("night", "morning", "afternoon", "evening")


class SegmentCounts:
    """Counts sampled traces by segment during one round of decisions. `times` are the times of the round's traces."""

    def __init__(
        self, connection: Connection, sampling: Sampling, mask: Callable[[str], str], times: Collection[float]
    ) -> None:
        self._sampling = sampling
        self._stored_form = cache(lambda raw: mask(raw).replace("\0", "\ufffd")[:_LONGEST_VALUE])
        self._days = {int(time // DAY) - back for time in times for back in (0, 1)}
        self._stored = store.sampled_on(connection, self._days)
        self._added: Counter[store.Key] = Counter()
        self._variants = NewVariants(connection, sampling.min_per_new_variant)
        # Yesterday's values keep their places, so a burst of new ones cannot push steady segments into OTHER_VALUE.
        self._admitted: dict[tuple[int, str], set[str]] = defaultdict(set)
        for day, name, value in self._stored:
            self._admitted[day, name].add(value)
            self._admitted[day + 1, name].add(value)

    def segments_of(self, summary: Summary, model: str | None, traced_at: float) -> dict[str, str]:
        day = int(traced_at // DAY)
        found = {TIME_OF_DAY: _TIMES_OF_DAY[int(traced_at % DAY // (DAY / 4))]}
        named = {name: value for name, (_, _, value) in summary.segments.items()}
        for name, raw in (({"model": model} if model else {}) | named).items():
            value = self._stored_form(raw)
            admitted = self._admitted[day, name]
            if len(admitted) < self._sampling.max_segment_values:
                admitted.add(value)
            found[name] = value if value in admitted else OTHER_VALUE
        return found

    def rate_factor(self, segments: dict[str, str], traced_at: float) -> float:
        """Returns the number by which the trace's sampling rate is multiplied. It is infinite under a minimum."""
        minimum = self._sampling.min_per_segment_per_day
        if minimum and any(self._stored.get(key, 0) + self._added[key] < minimum for key in _keys(segments, traced_at)):
            return math.inf
        return self._variants.rate_factor(segments, traced_at)

    def count(self, segments: dict[str, str], traced_at: float, sampled: bool) -> None:
        self._variants.count(segments, traced_at, sampled)
        for key in _keys(segments, traced_at):
            if sampled or key not in self._stored:
                self._added[key] += sampled

    def save(self, connection: Connection) -> bool:
        """Returns False and saves nothing if another round also added values, since both could exceed the limit."""
        if not self._added.keys() <= self._stored.keys():
            store.lock(connection)
            if not store.sampled_on(connection, self._days).keys() <= self._stored.keys():
                return False
        store.add(connection, self._added)
        self._variants.save(connection)
        return True


def _keys(segments: dict[str, str], traced_at: float) -> list[store.Key]:
    day = int(traced_at // DAY)
    return [(day, name, value) for name, value in segments.items()]
