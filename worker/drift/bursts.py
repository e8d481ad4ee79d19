"""Keeps the stored bursts up to date, by searching each day whose verdicts have changed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store.database import Database
from judgecore.store.verdicts.sums import bursts
from judgecore.store.verdicts.sums.bursts import DayBurst, RubricDay
from judgecore.times import DAY
from judgecore.verdict import Verdict
from judgestats.bursts import Outcomes, Source, TrafficShare, find_bursts
from judgestats.drift import DAYS

USUAL_DAYS = 7
# A day is searched again once its count has changed by this share, so that a busy day is not read at every check.
_CHANGED_SHARE = 0.001


class _DaySources(NamedTuple):
    """A day's verdicts, and those of each source that has several."""

    total: Outcomes
    outcomes: dict[Source, Outcomes]
    subject_ids: dict[Source, list[str]]


def update_bursts(database: Database, now: float | None = None) -> None:
    """Covers every day or, given `now`, the days that the drift tests then look at and all later ones."""
    since = 0 if now is None else int(now // DAY - DAYS) * DAY
    with database.read() as connection:
        judgments = bursts.judgments_by_day(connection, since)
        searched = bursts.judgments_when_searched(connection, since)

    @lru_cache(USUAL_DAYS + 1)
    def sources_on(key: RubricDay) -> _DaySources:
        with database.read() as connection:
            return _by_source(bursts.sources(connection, key))

    def share_of(key: RubricDay, source: Source) -> TrafficShare:
        earlier = [key._replace(day=key.day - age * DAY) for age in range(USUAL_DAYS, 0, -1)]
        days = {day: sources_on(day) for day in (*earlier, key)}
        with database.read() as connection:
            return _traffic_share(connection, source, key, days)

    for key, count in sorted(judgments.items()):
        if abs(count - searched.get(key, 0)) <= _CHANGED_SHARE * count:
            continue
        with database.read() as connection:
            # Deleted verdicts stay in the hourly sums, where a new search would no longer see that they were a burst.
            if bursts.is_mostly_deleted(connection, key):
                continue
        day = sources_on(key)
        found = find_bursts(day.total, day.outcomes, partial(share_of, key))
        with database.read() as connection:
            members = {source: bursts.verdicts_on(connection, key, day.subject_ids[source]) for source in found}
        described = [(_describe(source, its), day.subject_ids[source]) for source, its in members.items() if its]
        sums = bursts.sum_rows([verdict for its in members.values() for verdict in its])
        with database.write() as connection:
            bursts.replace_day(connection, key, count, described, sums)


def _by_source(rows: Sequence[bursts.VerdictSource]) -> _DaySources:
    subject_ids: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for subject_id, user, request, _ in rows:
        if user:
            subject_ids[user, None].append(subject_id)
        if request:
            subject_ids[user or None, request].append(subject_id)
    failed = {row.subject_id for row in rows if not row.passed}
    repeated = {Source(*source): ids for source, ids in subject_ids.items() if len(ids) > 1}
    outcomes = {source: Outcomes(len(ids), len(failed.intersection(ids))) for source, ids in repeated.items()}
    return _DaySources(Outcomes(len(rows), len(failed)), outcomes, repeated)


def _traffic_share(
    connection: Connection, source: Source, today: RubricDay, days: dict[RubricDay, _DaySources]
) -> TrafficShare:
    services = bursts.services_of(connection, today, days[today].subject_ids[source])
    shares = {
        key: len(day.subject_ids.get(source, ())) / max(bursts.verdict_count(connection, key, services), 1)
        for key, day in days.items()
        if day.total.verdicts
    }
    return TrafficShare(shares.pop(today), list(shares.values()))


def _describe(source: Source, members: Sequence[Verdict]) -> DayBurst:
    return DayBurst(
        by_request=source.request is not None,
        verdicts=len(members),
        traces=sum(1 / each.sampling_probability for each in members),
        failed=sum(1 / each.sampling_probability for each in members if each.final.passed is False),
        first_at=members[0].traced_at,
        last_at=members[-1].traced_at,
    )
