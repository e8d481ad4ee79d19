"""Builds the Prometheus and OTLP metrics. They are read from the database, so any process reports for all of them.

Label values here come from the configuration or from fixed lists. Those from traffic are in breakdown_metrics.py.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import get_args

from sqlalchemy import Connection

from exporters.metrics import Metric, otlp_request, prometheus_text
from exporters.otlp.transport import OtlpTransport
from exporters.sink import PartlyDropped, Refused, SinkDown
from judgecore.alert import AlertKind
from judgecore.settings import Settings
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.store.ingest.counts import traffic
from judgecore.store.providers import spend
from judgecore.store.queues import deliveries, jobs, outbox, overdue, workers
from judgecore.store.queues.outbox import queue_name
from judgecore.store.verdicts.sums import verdict_totals
from judgecore.trace import Skip
from judgecore.verdict import Escalation
from rubrics.config import Config
from worker.budget.spending import spending_today
from worker.queue.schedule import scheduled_jobs
from worker.reporting.breakdown_metrics import RATE_METRICS, WINDOWS, recent_breakdown_metrics
from worker.reporting.rates import RateEstimate, rates_in_window
from worker.reporting.window import RateWindow

log = logging.getLogger(__name__)

_FIRST_PUSH = "metrics.first_push"
_PASS_RATE_METRICS: dict[str, tuple[str, Callable[[RateEstimate], float | None]]] = {
    **RATE_METRICS,
    "pass_rate_waiting": ("Sampled traces that have no verdict yet.", lambda each: each.waiting),
    "pass_rate_waiting_share": ("Share of the traffic that awaits a verdict.", lambda each: each.waiting_share),
}


def metrics_text(database: Database, config: Config, now: float) -> bytes:
    return prometheus_text(_measure(database, config, now))


def push_metrics(database: Database, config: Config, now: float) -> None:
    """A push that fails is not repeated, since the next one holds the same totals."""
    sinks = [sink for sink in config.settings.export if sink.type == "otlp" and sink.metrics]
    if not sinks:
        return
    with database.write() as connection:
        first_push = state.get(connection, _FIRST_PUSH) or now
        state.put(connection, _FIRST_PUSH, first_push)
    request = otlp_request(_measure(database, config, now), first_push, now)
    for sink in sinks:
        try:
            OtlpTransport(sink).send("metrics", request)
        except (SinkDown, Refused, PartlyDropped) as error:
            log.warning("Metrics did not reach %s: %s", sink.name, error)


def _measure(database: Database, config: Config, now: float) -> list[Metric]:
    settings, rubrics = config.settings, list(config.rubrics)
    with database.read() as connection:
        metrics = [
            *_pass_rates(connection, rubrics, now),
            *_verdicts(connection, rubrics),
            *_traffic(connection, settings, now),
            *_spend(database, settings, now),
            *_queues(connection, config, now),
            *_health(connection, now),
        ]
    metrics += recent_breakdown_metrics(database, rubrics, now)
    return [metric._replace(name=f"tracejudge_{metric.name}") for metric in metrics]


def _single(name: str, description: str, value: float) -> Metric:
    return Metric(name, description, (), {(): value})


def _zeros(*labels: Collection[str]) -> Counter[tuple[str, ...]]:
    """Starts each expected series at zero, because Prometheus does not count a series' first value as an increase."""
    return Counter(dict.fromkeys(product(*labels), 0))


def _pass_rates(connection: Connection, rubrics: Collection[str], now: float) -> Iterator[Metric]:
    estimates = {
        (estimate.evaluator_version.rubric, window): estimate
        for window, seconds in WINDOWS.items()
        for estimate in rates_in_window(connection, *RateWindow.last(seconds, now))
        if estimate.evaluator_version.rubric in rubrics
    }
    for name, (description, read) in _PASS_RATE_METRICS.items():
        values = {key: value for key, estimate in estimates.items() if (value := read(estimate)) is not None}
        yield Metric(name, description, ("rubric", "window"), values)


def _verdicts(connection: Connection, rubrics: Collection[str]) -> Iterator[Metric]:
    results, reasons = _zeros(rubrics, verdict_totals.RESULTS), _zeros(rubrics, [each.value for each in Escalation])
    causes: Counter[tuple[str, ...]] = Counter()
    for kind, total in verdict_totals.read(connection).items():
        for counts, label in ((results, kind.result), (reasons, kind.escalation), (causes, kind.cause)):
            if label and kind.rubric in rubrics:
                counts[kind.rubric, label] += total
    yield Metric("verdicts_total", "Finished verdicts, not weighted.", ("rubric", "result"), results)
    yield Metric("escalations_total", "Finished verdicts that went to the strong tier.", ("rubric", "reason"), reasons)
    yield Metric("unscored_total", "Verdicts without a score.", ("rubric", "cause"), causes)


def _traffic(connection: Connection, settings: Settings, now: float) -> Iterator[Metric]:
    decided = _zeros(["sampled", "not_sampled", *(skip.value for skip in Skip)])
    for (skip, _), count in traffic.totals(connection, spend.midnight_before(now)).items():
        decided["sampled",] += count.sampled
        decided[skip or "not_sampled",] += count.traces - count.sampled
    yield Metric("traces_today", "Decided traces that began since midnight UTC.", ("fate",), decided)
    yield _single("buffer_bytes", "Size of the spans that are buffered.", buffer.size(connection))
    yield _single("buffer_limit_bytes", "Size at which spans are refused.", settings.listen.max_buffer_mb * 2**20)


def _spend(database: Database, settings: Settings, now: float) -> Iterator[Metric]:
    today = spending_today(database, now).by_model
    labels = ("tier", "model")
    yield Metric("spend_today_usd", "Billed since midnight UTC.", labels, {key: t.usd for key, t in today.items()})
    held = {key: abs(round(tally.held_usd, 9)) for key, tally in today.items()}
    yield Metric("held_today_usd", "Reserved from today's cap for calls in flight or cut off.", labels, held)
    yield Metric("judge_calls_today", "Calls since midnight UTC.", labels, {key: t.calls for key, t in today.items()})
    yield _single("budget_usd", "The daily cap.", settings.budget.usd_per_day)


def _queues(connection: Connection, config: Config, now: float) -> Iterator[Metric]:
    settings = config.settings
    sinks = [
        *(queue_name("export", sink.name) for sink in settings.export),
        *(queue_name("alerts", sink.name) for sink in settings.alerts),
        *(queue_name("forward", sink.name) for sink in settings.inline_sinks),
        *(queue_name("forward_logs", sink.name) for sink in settings.inline_sinks),
    ]
    totals = deliveries.totals(connection)
    # A sink that was removed from the settings is still reported, for its backlog and for what was dropped.
    dropped_from = {queue for queue, outcome in totals if outcome == "dropped"}
    sinks += sorted((outbox.queues(connection) | dropped_from) - set(sinks))
    urgent = [name for name, rubric in config.rubrics.items() if rubric.urgent]
    judging, batch = overdue.judging_lag(connection, config.rubrics, urgent)
    queues = {
        "deciding": overdue.deciding_lag(connection),
        "judging": judging,
        "judging_batch": batch,
        "schedule": overdue.schedule_lag(connection, scheduled_jobs(settings), now),
        **{sink: overdue.delivery_lag(connection, sink) for sink in sinks},
    }
    items = {(name,): lag.items for name, lag in queues.items()}
    ages = {(name,): max(now - (lag.waiting_since or now), 0) for name, lag in queues.items()}
    yield Metric("queue_items", "Items waiting.", ("queue",), items)
    yield Metric("queue_age_seconds", "How long the oldest due item has waited.", ("queue",), ages)
    delivered = {(sink,): totals.get((sink, "delivered"), 0) for sink in sinks}
    failures = {key: totals.get(key, 0) for key in product(sinks, ("down", "refused", "dropped"))}
    yield Metric("sink_delivered_total", "Items that a sink took.", ("queue",), delivered)
    description = "Attempts while a sink was down, and items that it refused or dropped."
    yield Metric("sink_failures_total", description, ("queue", "kind"), failures)


def _health(connection: Connection, now: float) -> Iterator[Metric]:
    open_alerts = _zeros(get_args(AlertKind))
    open_alerts.update((alert.kind,) for alert in alerts.listed(connection))
    yield Metric("alerts_open", "Alerts that are firing.", ("kind",), open_alerts)
    yield _single("workers", "Workers that are alive.", workers.alive(connection, now))
    yield _single("jobs_set_aside", "Jobs that kept failing and await a retry.", jobs.count_set_aside(connection))
