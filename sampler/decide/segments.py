"""Assigns traces to segments, limits the number of segment values, and tracks the sampling minimums."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache

from sqlalchemy import Connection

from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS, OTHER, VARIANT_SEGMENTS, Sampling
from judgecore.store.ingest import segments as store
from judgecore.tally import TIME_OF_DAY
from judgecore.times import DAY
from sampler.decide.summary import Summary

_LONGEST_VALUE = 100
_TIMES_OF_DAY = ("night", "morning", "afternoon", "evening")
_REMEMBERED_DAYS = 28
_NEW_DAYS = 7
# A team that ships all day long would otherwise have all of its traffic judged.
_MOST_NEW_IN_A_DAY = 3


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
        self._variants = NewVariants(connection, sampling.min_per_new_variant, max(self._days, default=0))
        # Yesterday's values keep their places, so a burst of new ones cannot push steady segments into OTHER.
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
            found[name] = value if value in admitted else OTHER
        return found

    def under_minimum(self, segments: dict[str, str], traced_at: float) -> bool:
        minimum = self._sampling.min_per_segment_per_day
        keys = _keys(segments, traced_at) if minimum else []
        is_short = any(self._stored.get(key, 0) + self._added[key] < minimum for key in keys)
        return is_short or self._variants.under_minimum(segments, int(traced_at // DAY))

    def count(self, segments: dict[str, str], traced_at: float, sampled: bool) -> None:
        self._variants.count(segments, int(traced_at // DAY), sampled)
        for key in _keys(segments, traced_at):
            if sampled or key not in self._stored:
                self._added[key] += sampled

    def save(self, connection: Connection) -> bool:
        """Returns False and saves nothing if another round also added values, since both could exceed the limit."""
        if not self._added.keys() <= self._stored.keys():
            store.lock(connection)
            if not store.sampled_on(connection, self._days).keys() <= self._stored.keys():
                return False
        store.add(connection, {**self._added, **self._variants.added})
        return True


def _keys(segments: dict[str, str], traced_at: float) -> list[store.Key]:
    day = int(traced_at // DAY)
    return [(day, name, value) for name, value in segments.items()]


class NewVariants:
    """Counts the sampled traces of each variant in each service and environment, during one round of decisions.

    A version is therefore new to production even if it has run in staging. `added` must be saved with the round.
    """

    def __init__(self, connection: Connection, minimum: int, today: int) -> None:
        self._minimum = minimum
        self.added: Counter[store.Key] = Counter()
        self._first_days: dict[str, dict[str, int]] = defaultdict(dict)
        self._sampled: Counter[tuple[str, str]] = Counter()
        for name, value, first_day, sampled in store.variants_since(connection, today - _REMEMBERED_DAYS):
            self._first_days[name][value], self._sampled[name, value] = first_day, sampled

    def under_minimum(self, segments: Mapping[str, str], day: int) -> bool:
        return any(
            self._sampled[name, value] < self._minimum and self._is_new(name, value, day)
            for name, value in _variants(segments)
        )

    def count(self, segments: Mapping[str, str], day: int, sampled: bool) -> None:
        for name, value in _variants(segments):
            if sampled or value not in self._first_days[name]:
                self._first_days[name].setdefault(value, day)
                self._sampled[name, value] += sampled
                self.added[day, name, value] += sampled

    def _is_new(self, name: str, value: str, day: int) -> bool:
        """The first value of all is not new, since there is nothing to compare it with."""
        first_day = self._first_days[name].get(value, day)
        others = {other: since for other, since in self._first_days[name].items() if other != value}
        return (
            0 <= day - first_day < _NEW_DAYS
            and sum(since == first_day for since in others.values()) < _MOST_NEW_IN_A_DAY
            and any(
                since < first_day or (since == first_day and self._sampled[name, other] >= self._minimum)
                for other, since in others.items()
            )
        )


def _variants(segments: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for segment in VARIANT_SEGMENTS:
        if segments.get(segment, OTHER) != OTHER:
            yield store.variant_name(segment, *map(segments.get, DEPLOYMENT_SEGMENTS)), segments[segment]
