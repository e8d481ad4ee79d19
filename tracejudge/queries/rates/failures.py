"""Gathers each rubric's failure modes: their shares of the traffic, their changes, their places and examples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, Literal

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.errors import UserError
from judgecore.failure_mode import FAILURES_FOR_FIRST_MODES, OTHER_MODE, FailureMode
from judgecore.store.database import Database
from judgecore.store.failures import modes, sums
from judgecore.store.failures.sums import FailureScope, ModeSums
from judgecore.store.verdicts.sums import rollups
from judgecore.times import HOUR, WEEK, timestamp
from judgecore.verdict import Verdict
from judgestats.counts import beyond_chance, z_of_change
from judgestats.estimates import Interval
from rubrics.config import Config
from tracejudge.queries.rates.bursts import Burst, bursts_in
from tracejudge.queries.rates.segments import check_segment_names, segment_names
from worker.reporting.mode_counts import (
    NOTABLE_Z,
    Concentration,
    ModeCounts,
    concentrations,
    failure_rate_of,
    scope_of,
    z_of_novelty,
)
from worker.reporting.rates import RateEstimate, rates_in_window
from worker.reporting.window import RateWindow

ModeChange = Literal["up", "down", "no_clear_change", "newly_named"]
_EXAMPLES = 3
_MOST_TOP_MODES = 5


@dataclass(frozen=True)
class ModeSummary:
    """One part of a rubric's failure rate: a mode, the failures that fit none, or those that are not sorted.

    `failures` and `users` are counted in the judged sample, and are not estimates for all traffic. `in_bursts` is the
    part of `share` that comes from bursts. `change` is None where the two windows cannot be compared.
    """

    rubric: str
    kind: Literal["mode", "other", "unsorted"]
    share: Interval
    mode: FailureMode | None = None
    failures: int = 0
    in_bursts: float = 0
    users: int = 0
    previous_share: float | None = None
    change: ModeChange | None = None
    concentrations: list[Concentration] = field(default_factory=list)
    examples: list[Verdict] = field(default_factory=list)

    @property
    def id(self) -> int | None:
        return self.mode.id if self.mode else None

    @property
    def name(self) -> str:
        return self.mode.name if self.mode else "Other" if self.kind == "other" else "Not sorted"

    @property
    def definition(self) -> str:
        if self.kind == "unsorted":
            return "These failures are waiting to be sorted, have no reasoning, or are no longer stored."
        return self.mode.definition if self.mode else "These failures fit no mode. A kind that recurs gets its own."

    @property
    def change_in_words(self) -> str | None:
        if self.change in ("up", "down"):
            return f"{self.change} from {self.previous_share:.1%}"
        return self.change and self.change.replace("_", " ")

    def record(self) -> dict[str, Any]:
        mode, is_counted = self.mode, self.kind != "unsorted"
        return {
            "kind": self.kind,
            "rubric": self.rubric,
            "id": self.id,
            "name": self.name,
            "definition": self.definition,
            "state": mode and mode.state,
            "named_at": mode and timestamp(mode.created_at),
            "share": self.share.value,
            "low": self.share.low,
            "high": self.share.high,
            "in_bursts": self.in_bursts,
            "failures": self.failures if is_counted else None,
            "users": self.users if is_counted else None,
            "previous_share": self.previous_share,
            "change": self.change,
            "concentrations": [each._asdict() for each in self.concentrations],
            "examples": [{"trace_id": each.subject_id, "reasoning": each.final.reasoning} for each in self.examples],
        }


@dataclass(frozen=True)
class RubricFailures:
    """The shares of `parts` add up to `failure_rate`. `not_compared` says why no change is given, if none is."""

    rubric: str
    scope: FailureScope
    failure_rate: Interval
    judged: int
    parts: list[ModeSummary]
    not_compared: str | None

    @property
    def outlook(self) -> str | None:
        """Says what will happen while the rubric has no modes."""
        if any(part.mode for part in self.parts):
            return None
        return (
            f"No failure modes have been named yet. The cheap judge needs about {FAILURES_FOR_FIRST_MODES} verdicts "
            "that failed and give a reason. It looks for them every five minutes while `tracejudge serve` runs, and "
            "at the end of `tracejudge judge`."
        )


@dataclass(frozen=True)
class FailureReport:
    window: RateWindow
    segments: Mapping[str, str]
    rubrics: list[RubricFailures]
    bursts: list[Burst]

    @property
    def top_modes(self) -> list[ModeSummary]:
        """The largest modes of all rubrics, without those that are ignored."""
        found = (part for each in self.rubrics for part in each.parts if part.mode and part.mode.state != "ignored")
        return sorted((part for part in found if part.failures), key=_largest_first)[:_MOST_TOP_MODES]

    def records(self) -> Iterator[dict[str, Any]]:
        shared = {**self.window.record(), "segments": self.segments}
        for each in self.rubrics:
            yield from (part.record() | shared | {"failure_rate": each.failure_rate.value} for part in each.parts)
        yield from ({"kind": "burst", **burst.record(), **self.window.record()} for burst in self.bursts)


def gather_failures(
    database: Database,
    config: Config,
    now: float,
    since: float | None = None,
    rubric: str | None = None,
    segments: Mapping[str, str] | None = None,
    detailed: bool = True,
    rates: list[RateEstimate] | None = None,
) -> FailureReport:
    """Covers the time from `since`, or else the last seven days. Unless `detailed`, it has only shares and failures."""
    segments = segments or {}
    if since is not None and since >= now:
        raise UserError("The period must begin in the past.")
    window = RateWindow.between(now - WEEK if since is None else max(since, 0), now)
    with database.read() as connection:
        if segments:
            check_segment_names(Breakdown("", segments), segment_names(connection, config))
        # The overview has read the window's rates already.
        rates = rates or rates_in_window(connection, *window, rubric=rubric, segments=segments)
        if not rates and detailed:
            judged = rollups.extents(connection)
            if rubric and rubric not in (known := {*config.rubrics, *judged}):
                raise UserError(f"There is no rubric {rubric!r}. Choose one of: {', '.join(sorted(known))}.")
            # Someone who has judged a file of old traces is shown the last seven days that have verdicts.
            hours = [extent.last_hour for name, its in judged.items() if rubric in (None, name) for extent in its]
            if since is None and hours and max(hours) < (window.since or 0):
                window = RateWindow.last(WEEK, max(hours) + HOUR)
                rates = rates_in_window(connection, *window, rubric=rubric, segments=segments)
        found = [
            _rubric_failures(connection, rate, failure_rate, window, detailed)
            for rate in rates
            if (failure_rate := failure_rate_of(rate))
        ]
        return FailureReport(window, segments, found, bursts_in(connection, window, rubric))


def judged_rubrics(database: Database, config: Config) -> list[str]:
    """Returns the rubrics that have verdicts, beginning with those that are set up, in the order of the settings."""
    with database.read() as connection:
        judged = rollups.extents(connection)
    return [name for name in dict.fromkeys([*config.rubrics, *judged]) if name in judged]


def mode_catalogue(database: Database) -> list[FailureMode]:
    with database.read() as connection:
        return modes.catalogue(connection)


def failures_of_mode(
    database: Database, found: RubricFailures, mode_id: int | None, limit: int, skip: int = 0
) -> list[Verdict]:
    """Lists the failures that a mode's figures come from, newest first. None stands for those that fit no mode."""
    with database.read() as connection:
        return sums.newest(connection, found.scope, mode_id or OTHER_MODE, limit, skip)


def modes_of_subject(connection: Connection, subject_id: str) -> dict[tuple[str, str], FailureMode]:
    """Returns the mode of each of a subject's verdicts that has one, by rubric and rubric version."""
    found = sums.modes_of_subject(connection, subject_id)
    return {key: modes.get(connection, mode_id) for key, mode_id in found.items() if mode_id != OTHER_MODE}


def _largest_first(part: ModeSummary) -> tuple[bool, bool, float]:
    return not part.mode, bool(part.mode and part.mode.state == "ignored"), -part.share.value


def _rubric_failures(
    connection: Connection, rate: RateEstimate, failure_rate: Interval, window: RateWindow, detailed: bool
) -> RubricFailures:
    rubric = rate.evaluator_version.rubric
    scope = scope_of(rate, window)
    counts = ModeCounts.read(connection, scope)
    named = {mode.id: mode for mode in modes.unmerged(connection, rubric)}
    parts = {}
    for mode_id in {*named, *counts.by_mode}:
        own, share = counts.by_mode.get(mode_id, ModeSums()), counts.share_of_traffic(mode_id, failure_rate)
        in_bursts = own.weight and share.value * (1 - own.steady_weight / own.weight)
        kind: Literal["mode", "other"] = "other" if mode_id == OTHER_MODE else "mode"
        parts[mode_id] = ModeSummary(rubric, kind, share, named.get(mode_id), own.failures, in_bursts)
    not_compared = None
    if detailed and named:
        changes, not_compared = _changes(connection, scope, counts, named)
        places, users = concentrations(connection, scope, counts), sums.users_by_mode(connection, scope)
        for mode_id, part in parts.items():
            change, previous = changes.get(mode_id, (None, None))
            examples = sums.newest(connection, scope, mode_id, _EXAMPLES, steady=0 < part.in_bursts < part.share.value)
            parts[mode_id] = replace(
                part,
                users=users.get(mode_id, 0),
                change=change,
                previous_share=previous,
                concentrations=places.get(mode_id, []),
                examples=examples,
            )
    listed = sorted(parts.values(), key=_largest_first)
    if counts.sorted_share < 1 and failure_rate.value:
        examples = [] if counts.by_mode or not detailed else sums.newest(connection, scope, None, _EXAMPLES)
        listed.append(
            ModeSummary(rubric, "unsorted", counts.unsorted_share_of_traffic(failure_rate), examples=examples)
        )
    return RubricFailures(rubric, scope, failure_rate, rate.judged, listed, not_compared)


def _changes(
    connection: Connection, scope: FailureScope, counts: ModeCounts, named: Mapping[int, FailureMode]
) -> tuple[dict[int, tuple[ModeChange, float | None]], str | None]:
    """Compares with the same hours one week earlier, or as many weeks earlier as keeps the windows apart."""
    shift, evaluator = ceil((scope.until - scope.since) / WEEK) * WEEK, scope.evaluators[0]
    earlier = scope._replace(since=max(scope.since - shift, 0), until=max(scope.until - shift, 0))
    rates = rates_in_window(connection, earlier.since, earlier.until, rubric=evaluator.rubric, segments=scope.segments)
    if not rates or not (failure_rate := failure_rate_of(rates[0])):
        return {}, "No change is given, because the period before has no verdicts."
    if rates[0].evaluator_version != evaluator:
        return {}, "No change is given, because the rubric or its judges have changed since the period before."
    before = ModeCounts.read(connection, earlier)
    if not (before.is_testable and counts.is_testable):
        return {}, "No change is given, because too many failures of this period or the one before are not sorted."
    scores = {each: z_of_change(before.count([each]), counts.count([each])) for each in named}
    young = {each for each, mode in named.items() if not mode.initial and mode.created_at > earlier.since}
    # Naming a mode moves failures to it from "other" and from similar modes, which is no change in the traffic.
    if risen := {each for each in young if scores[each] > NOTABLE_Z}:
        scores |= {each: max(min(scores[each], z_of_novelty(each, before, counts)), 0) for each in risen}
        for each in [each for each, z in scores.items() if z < 0]:
            together = {each, OTHER_MODE, *risen}
            scores[each] = min(max(scores[each], z_of_change(before.count(together), counts.count(together))), 0)
    moved = beyond_chance(scores)
    changes: dict[int, tuple[ModeChange, float | None]] = {}
    for each, z in scores.items():
        previous = before.share_of_traffic(each, failure_rate).value / (before.sorted_share or 1)
        if each in moved:
            changes[each] = "up" if z > 0 else "down", previous
        else:
            changes[each] = ("newly_named", None) if each in young else ("no_clear_change", previous)
    return changes, None
