"""Compares two judges on the same labelled items, and splits items so that a comparison is held out."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import sqrt

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from judgestats.estimates import Z95, Floats, Interval


def linked_groups(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """Numbers the items so that two which share a key, directly or through others, have the same number."""
    first: dict[Hashable, int] = {}
    links = [(item, first.setdefault(key, item)) for item, own in enumerate(keys) for key in own]
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(keys), len(keys)))
    return list(map(int, connected_components(graph, directed=False)[1]))


def halves(groups: Sequence[int], is_error: Sequence[bool]) -> list[int]:
    """Gives each item 0 or 1. A group stays whole, and the halves get about as many errors and as many other items."""
    members = defaultdict(list)
    for item, group in enumerate(groups):
        members[group].append(item)
    sides, errors, sizes = [0] * len(groups), [0, 0], [0, 0]
    counted = [(sum(is_error[item] for item in items), items) for items in members.values()]
    for wrong, items in sorted(counted, key=lambda group: (-group[0], -len(group[1]))):
        side = int((errors[1] * wrong, sizes[1]) < (errors[0] * wrong, sizes[0]))
        errors[side] += wrong
        sizes[side] += len(items)
        for item in items:
            sides[item] = side
    return sides


def paired_change(differences: Floats, weights: Floats, groups: Sequence[int]) -> Interval:
    """The weighted mean of differences that are -1, 0 or 1, with a 95% interval that counts each group once.

    This is Agresti and Min's interval, which adds half a case of each of the four outcomes, with a clustered variance.
    """
    sums, sizes = np.bincount(groups, differences * weights), np.bincount(groups, weights)
    typical = (sizes**2).sum() / sizes.sum()
    total = sizes.sum() + 2 * typical
    centre = float(sums.sum() / total)
    half = Z95 * sqrt(((sums - centre * sizes) ** 2).sum() + typical**2 * (1 + 2 * centre**2)) / float(total)
    value = float(sums.sum() / sizes.sum())
    return Interval(value, max(min(centre - half, value), -1.0), min(max(centre + half, value), 1.0))
