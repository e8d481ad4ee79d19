"""Finds the segment values in whose traffic a jump in unscored verdicts lies."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import STRATUM, Tally, total
from judgestats.estimates import wilson

# A value is affected if it has this part of the additional unscored traffic, or if its own share clearly rose.
_PART_OF_JUMP = 0.1
_CLEAR_Z = 3


def unscored_segments(
    connection: Connection, extents: Sequence[Extent], usual_since: float, since: float, until: float
) -> dict[str, tuple[str, ...]]:
    """Compares the hours from `since` with those from `usual_since` up to it."""

    def by_value(name: str, start: float, end: float) -> dict[str, Tally]:
        parts = defaultdict(list)
        for extent in extents:
            for value, sums in rollups.totals(connection, extent.evaluator_version, name, start, end).items():
                parts[value].append(sums)
        return {value: sums for value, each in sorted(parts.items()) if (sums := total(each)).verdicts}

    found = {}
    for name in sorted(traffic_windows.mix(connection, since, until).keys() - {STRATUM}):
        usual = {value: _unscored_share(sums) for value, sums in by_value(name, usual_since, since).items()}
        recent = by_value(name, since, until)
        added = {
            value: max(_unscored_share(sums) - usual.get(value, 0), 0) * sums.all_w for value, sums in recent.items()
        }
        found[name] = tuple(
            value
            for value, sums in recent.items()
            if added[value] > _PART_OF_JUMP * sum(added.values())
            or (added[value] and _lowest_share(sums) > usual.get(value, 1))
        )
    return {name: values for name, values in found.items() if values}


def _unscored_share(sums: Tally) -> float:
    return max(1 - sums.first_w / sums.all_w, 0)


def _lowest_share(sums: Tally) -> float:
    return wilson(_unscored_share(sums), sums.all_w**2 / sums.all_ww, _CLEAR_Z).low
