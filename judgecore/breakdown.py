"""Describes which traffic a rate is for, and by which segments it is split."""

from collections.abc import Mapping
from typing import NamedTuple

# No stored segment value holds this character.
_BETWEEN_VALUES = "\0"


class Breakdown(NamedTuple):
    """The traffic that has all of `segments`, in a group for each combination of values of the segments in `by`.

    `by` is a list of names with commas between them, or is empty. The stratum counts as a segment.
    """

    by: str
    segments: Mapping[str, str]

    @property
    def by_names(self) -> list[str]:
        return self.by.split(",") if self.by else []

    @property
    def names(self) -> set[str]:
        return {*self.by_names, *self.segments}

    def group_of(self, values: Mapping[str, str]) -> str | None:
        """Returns the key of the group to which traffic with these segment values belongs, if it belongs to any."""
        if self.segments.items() <= values.items() and all(name in values for name in self.by_names):
            return _BETWEEN_VALUES.join(values[name] for name in self.by_names)
        return None

    def values_of(self, group: str) -> dict[str, str]:
        """Returns the group's value of each segment in `by`."""
        return dict(zip(self.by_names, group.split(_BETWEEN_VALUES), strict=False))
