"""Lists the segments by which a query can be filtered or split, and refuses any other name."""

from collections.abc import Sequence

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.errors import UserError
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import FAILED_TOOL, STRATUM
from rubrics.config import Config


def segment_names(connection: Connection, config: Config) -> list[str]:
    """Returns the names that a report can be filtered or split by."""
    return sorted({STRATUM, *config.settings.sampling.segment_names, *rollups.dimensions(connection)} - {FAILED_TOOL})


def check_segment_names(breakdown: Breakdown, known: Sequence[str]) -> None:
    """`known` comes from `segment_names`."""
    for option, names in ("`by`", breakdown.by_names), ("`segment`", list(breakdown.segments)):
        for name in names:
            if name not in known:
                raise UserError(f"There is no segment {name!r}. {option} takes one of: {', '.join(known)}.")
            if names.count(name) > 1:
                raise UserError(f"{option} names {name} twice. Leave one of them out.")
