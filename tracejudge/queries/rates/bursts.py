"""Lists the bursts of a time window: the users and repeated requests that the statistical tests leave out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection

from judgecore.store.ingest import samples
from judgecore.store.verdicts.sums import bursts, rollups
from judgecore.store.verdicts.sums.bursts import DayBurst, RubricDay
from judgecore.tally import evaluator_version_of
from judgecore.times import DAY, timestamp
from judgecore.verdict import Verdict
from worker.reporting.window import RateWindow

_EXAMPLES = 3
_LONGEST_REQUEST = 200
_LONGEST_USER_ID = 80
# A smaller burst is left out of the tests too, but is usually one bad conversation and not worth showing.
_FEWEST_VERDICTS = 5


@dataclass(frozen=True)
class Burst:
    """One user's traces, or one repeated request, on the UTC days on which they stood out.

    `traces` is weighted, and `share` is of all the traffic of those days. `request` is the start of the masked
    request if it was repeated and is still stored. It and `user_id` are untrusted text.
    """

    rubric: str
    user_id: str | None
    request: str | None
    verdicts: int
    traces: int
    share: float
    failure_rate: float
    first_at: float
    last_at: float
    examples: tuple[str, ...]

    @property
    def summary(self) -> str:
        who = f"User {self.user_id[:_LONGEST_USER_ID]!r}" if self.user_id else "A caller with no user id"
        repeated = " with one and the same request" if self.request or not self.user_id else ""
        return (
            f"{who} sent about {self.traces:,} traces{repeated}, {self.share:.1%} of the traffic on the same days, and "
            f"{self.failure_rate:.0%} of them failed {self.rubric}. They count in the pass rate, but not as drift."
        )

    def record(self) -> dict[str, Any]:
        return vars(self) | {"first_at": timestamp(self.first_at), "last_at": timestamp(self.last_at)}


class _Day(NamedTuple):
    key: RubricDay
    burst: DayBurst
    examples: list[Verdict]


def bursts_in(connection: Connection, window: RateWindow, rubric: str | None = None) -> list[Burst]:
    """Returns the bursts that overlap the window, largest first. One whose verdicts were all erased is not listed."""
    in_use = {extents[0].evaluator_version[:2] for extents in rollups.extents(connection, *window).values()}
    by_source: dict[tuple[str | None, ...], list[_Day]] = defaultdict(list)
    for key, found in sorted(bursts.listed(connection, *window).items()):
        if key[:2] not in in_use or rubric not in (None, key.rubric):
            continue
        for place, burst in enumerate(found):
            overlaps = burst.last_at >= (window.since or 0) and burst.first_at < (window.until or key.day + DAY)
            is_shown = overlaps and burst.verdicts >= _FEWEST_VERDICTS
            if is_shown and (examples := bursts.examples(connection, key, place, _EXAMPLES)):
                request = examples[0].request_fingerprint if burst.by_request else None
                by_source[key.rubric, examples[0].user_id, request].append(_Day(key, burst, examples))
    return sorted((_joined(connection, days) for days in by_source.values()), key=lambda burst: -burst.traces)


def _joined(connection: Connection, days: Sequence[_Day]) -> Burst:
    examples = days[-1].examples
    evaluator, latest = evaluator_version_of(examples[-1]), examples[-1].subject_id
    is_one_request = len({each.request_fingerprint for day in days for each in day.examples}) == 1
    sample = samples.get(connection, [latest]).get(latest) if is_one_request else None
    traces = sum(day.burst.traces for day in days)
    traffic = sum(rollups.overall(connection, evaluator, day.key.day, day.key.day + DAY).all_w for day in days)
    return Burst(
        rubric=evaluator.rubric,
        user_id=examples[0].user_id,
        request=sample.trace.transcript.request[:_LONGEST_REQUEST] if sample else None,
        verdicts=sum(day.burst.verdicts for day in days),
        traces=round(traces),
        share=traces / max(traffic, traces),
        failure_rate=sum(day.burst.failed for day in days) / traces,
        first_at=days[0].burst.first_at,
        last_at=days[-1].burst.last_at,
        examples=tuple(each.subject_id for each in examples),
    )
