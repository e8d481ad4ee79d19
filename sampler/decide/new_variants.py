"""Samples a new version or model more heavily while it is the smaller part of traffic beside an older one.

It then gets as many verdicts as that baseline does, which is where a verdict adds most to their comparison. A release
that replaces the old one has no baseline running, and so costs nothing more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import orjson
from sqlalchemy import Connection

from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS, OTHER_VALUE, VARIANT_SEGMENTS
from judgecore.store import state
from judgecore.times import DAY, HOUR, WEEK

_REMEMBERED_SECONDS = 28 * DAY
# The recent counts are halved when they add up to this, so that they follow a rollout at any volume.
_RECENT_TRACES = 200


@dataclass(slots=True)
class _SeenVariant:
    """The times are those of its first and last trace. `recent` counts its traces since the newest variant came."""

    first_at: float
    last_at: float
    recent: float = 0
    sampled: int = 0


class NewVariants:
    """Follows the variants of each service and environment through one round of decisions.

    Of two samplers' simultaneous rounds, only the later one's counts are kept. That can prolong the heavier sampling,
    but biases nothing, since each trace stores the rate that it got.
    """

    def __init__(self, connection: Connection, most_sampled: int) -> None:
        self._connection, self._most_sampled = connection, most_sampled
        self._by_place: dict[tuple[str | None, ...], dict[str, _SeenVariant]] = {}

    def rate_factor(self, segments: Mapping[str, str], traced_at: float) -> float:
        """Returns the number by which the trace's sampling rate is multiplied."""
        factor = 1.0
        for value, seen in self._variants_of(segments):
            own = seen.get(value)
            if not own or own.sampled >= self._most_sampled or traced_at > own.first_at + WEEK:
                continue
            baseline = max(seen.values(), key=lambda each: each.recent)
            if baseline.first_at < own.first_at and baseline.last_at > max(own.first_at, traced_at - HOUR):
                # Several new variants share one baseline's worth of verdicts.
                newer = sum(each.recent for each in seen.values() if each.first_at > baseline.first_at)
                factor = max(factor, baseline.recent / (newer + 1))
        return factor

    def count(self, segments: Mapping[str, str], traced_at: float, sampled: bool) -> None:
        for value, seen in self._variants_of(segments):
            if value not in seen:
                for other, each in list(seen.items()):
                    each.recent = 0
                    if each.last_at < traced_at - _REMEMBERED_SECONDS:
                        del seen[other]
                seen[value] = _SeenVariant(traced_at, traced_at)
            own = seen[value]
            own.first_at, own.last_at = min(own.first_at, traced_at), max(own.last_at, traced_at)
            own.recent += 1
            own.sampled += sampled
            if sum(each.recent for each in seen.values()) >= _RECENT_TRACES:
                for each in seen.values():
                    each.recent /= 2

    def save(self, connection: Connection) -> None:
        # Rows are written in one order, so that two samplers cannot deadlock over them.
        for place in sorted(self._by_place, key=_state_name):
            state.put(connection, _state_name(place), self._by_place[place])

    def _variants_of(self, segments: Mapping[str, str]) -> Iterator[tuple[str, dict[str, _SeenVariant]]]:
        """Yields the trace's version and its model, each with all those seen in its service and environment."""
        for segment in VARIANT_SEGMENTS:
            if self._most_sampled and (value := segments.get(segment, OTHER_VALUE)) != OTHER_VALUE:
                place = segment, *map(segments.get, DEPLOYMENT_SEGMENTS)
                if place not in self._by_place:
                    stored = state.get(self._connection, _state_name(place)) or {}
                    self._by_place[place] = {name: _SeenVariant(**fields) for name, fields in stored.items()}
                yield value, self._by_place[place]


def _state_name(place: tuple[str | None, ...]) -> str:
    return f"variants.seen.{orjson.dumps(place).decode()}"
