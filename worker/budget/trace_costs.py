"""Measures what judging one sampled trace or conversation has cost lately, with all rubrics and escalations."""

from collections import defaultdict
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.settings.judges import Judges
from judgecore.settings.sampling import FAILED_TOOLS
from judgecore.store.ingest.counts import demand
from judgecore.store.ingest.counts.demand import REST
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Judgment, Verdict
from worker.budget.prices import price_schedule
from worker.providers.responses import Usage

VERDICTS = 1000


class Costs(NamedTuple):
    """Holds the mean cost of a failed-tool trace, another trace, a new job and an escalated job, all in one unit."""

    failed_tools: float = 0.0
    others: float = 0.0
    job: float = 0.0
    escalation: float = 0.0


class TraceCosts(NamedTuple):
    verdicts: int
    usd: Costs
    unpriced_calls: Costs


def recent_costs(connection: Connection, judges: Judges, now: float) -> TraceCosts:
    return costs_by_service(connection, judges, now)[REST]


def costs_by_service(
    connection: Connection, judges: Judges, now: float, services: Collection[str] = ()
) -> dict[str, TraceCosts]:
    """Returns the costs of each of the `services` and of REST. One with no recent verdict gets those of all traffic."""
    found = list(verdicts.find(connection, verdicts.Filter(until=now), VERDICTS))
    since = found[-1].traced_at if len(found) == VERDICTS else None
    found += verdicts.find(connection, verdicts.Filter(status="pending", since=since, until=now), VERDICTS)
    if not found:
        return dict.fromkeys([*services, REST], TraceCosts(0, Costs(), Costs()))
    # A backfill leaves several versions of a verdict, while a new trace gets one.
    latest = list({(each.subject_id, each.rubric): each for each in sorted(found, key=lambda v: v.judged_at)}.values())
    judged = demand.share_with_verdicts(connection, min(each.traced_at for each in latest), now, VERDICTS)
    by_service: dict[str, list[Verdict]] = {name: [] for name in (*services, REST)}
    for each in latest:
        by_service.get(each.segments.get("service", REST), by_service[REST]).append(each)
    return {name: _costs_of(its or latest, judges, judged) for name, its in by_service.items()}


def _costs_of(latest: list[Verdict], judges: Judges, judged: float) -> TraceCosts:
    prices = [(_price(each.first, judges), _strong_price(each, judges)) for each in latest]
    return TraceCosts(
        len(latest),
        *(_mean_costs(latest, [(first[i], strong[i]) for first, strong in prices], judged) for i in range(2)),
    )


def _price(judgment: Judgment, judges: Judges) -> tuple[float, float]:
    """Returns the dollars, and the number of calls of unknown price."""
    calls = next((size for tier, size in judges.panel.items() if tier == judgment.tier), 1)
    return (0, calls) if judgment.cost_usd is None else (judgment.cost_usd, 0)


def _strong_price(verdict: Verdict, judges: Judges) -> tuple[float, float]:
    if verdict.strong:
        return _price(verdict.strong, judges)
    if not (verdict.escalation and judges.strong):
        return 0, 0
    # The strong call is still to come, as in an outage, and its money must not be planned for anything else.
    calls, prices = judges.panel.get("strong", 1), price_schedule(judges.strong[0])
    usage = Usage(verdict.first.input_tokens, verdict.first.output_tokens)
    return (prices.cost(usage) * calls / judges.panel.get("cheap", 1), 0) if prices else (0, calls)


def _mean_costs(latest: list[Verdict], prices: list[tuple[float, float]], judged: float) -> Costs:
    traces: dict[bool, dict[str, float]] = {True: defaultdict(float), False: defaultdict(float)}
    for verdict, price in zip(latest, prices, strict=True):
        traces[verdict.stratum == FAILED_TOOLS][verdict.subject_id] += sum(price)
    failed, others = (fmean((traces[kind] or traces[not kind]).values()) * judged for kind in (True, False))
    escalations = [strong for _, strong in prices if strong]
    return Costs(failed, others, fmean(map(sum, prices)) * judged, fmean(escalations or [0]))
