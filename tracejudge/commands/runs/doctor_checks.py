"""Checks each part of the set-up for `doctor`, and says what to do about any that fails."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2
import redis
from kombu.exceptions import OperationalError

from exporters.alerts import alert_sink
from exporters.own_port import refuse_own_port
from exporters.sink import Sink, SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.fields import origin
from judgecore.settings.listen import HostPort
from judgecore.settings.sinks import SinkT
from judgecore.store.database import Database
from judgecore.store.ingest import shared_ids, unread_keys
from judgecore.store.ingest.counts import traffic
from judgecore.store.verdicts import verdicts
from judgecore.times import WEEK
from judgecore.trace import Skip
from rubrics.config import Config
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check
from sampler.pull import check_source
from sampler.reading.spans.unknown_keys import no_content_explanation
from tracejudge.queries.stalls import find_stalls, is_serving
from tracejudge.service.listeners import TOKENS, cannot_listen, require_tokens, server_context
from worker.alerts.routing import without_sink
from worker.drift.sensitivity import visible_falls
from worker.evals.calibration.state import calibration_state
from worker.providers.health_check import check_judge
from worker.queue.celery_app import celery_app
from worker.reporting.rates import rates_in_window, rubrics_in_use
from worker.reporting.window import RateWindow

_RECENT_UNSCORED = 200


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str


def run_checks(file: Path | None) -> Iterator[Finding]:
    try:
        config = Config.load(file)
    except UserError as error:
        yield Finding("config", False, str(error))
        return
    settings, rubrics = config.settings, config.rubrics
    yield _try("config", partial(_config, settings))
    try:
        database = Database.open(settings)
    except UserError as error:
        yield Finding("database", False, str(error))
    else:
        yield Finding("database", True, str(database))
        yield _try("traffic", partial(_traffic, database, settings))
        yield from _queues(database, settings, rubrics)
        with database.read() as connection:
            in_use = rubrics_in_use(connection, config)
        for name, rubric in rubrics.items():
            if name in in_use or rubric.check:
                yield _try(f"rubric.{name}", partial(_rubric, database, settings, rubric))
        yield from _measurement(database, config)
        yield from _unrouted_alerts(database, settings)
    yield from _routes_for_no_rubric(config)
    yield _try("broker", partial(_broker, settings))
    for name in TOKENS:
        if address := getattr(settings.listen, name):
            yield _try(f"listen.{name}", partial(_port, settings, name, address))
    if not settings.judges.cheap:
        yield Finding("judges", False, settings.judges.missing or "")
    for tier, judges in (("cheap", settings.judges.cheap), ("strong", settings.judges.strong)):
        yield from (Finding(f"judges.{tier}", *asyncio.run(check_judge(judge))) for judge in judges)
    if not settings.export:
        yield Finding("export", True, "None is set, so verdicts are stored but not sent to your tracing backend.")
    for backend in settings.export:
        yield _try(f"export.{backend.name}", partial(_sink, verdict_sink, backend))
    for hook in settings.alerts:
        yield _try(f"alerts.{hook.name}", partial(_sink, alert_sink, hook))
    for source in settings.pull:
        yield _try(f"pull.{source.name}", partial(check_source, source))


def _try(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (UserError, SinkDown) as error:
        return Finding(name, False, str(error))


def _config(settings: Settings) -> str:
    refuse_own_port(settings)
    require_tokens(settings.listen, TOKENS)
    if settings.listen.tls:
        server_context(settings.listen.tls)
    return "valid"


def _traffic(database: Database, settings: Settings) -> str:
    since = time.time() - WEEK
    with database.read() as connection:
        totals = traffic.totals(connection, since)
        unread = unread_keys.seen_since(connection, since)
        shared = shared_ids.seen_since(connection, since)
        unscored = list(verdicts.find(connection, verdicts.Filter(status="unscored", since=since), _RECENT_UNSCORED))
    judgeable = sum(count.traces for (skip, _), count in totals.items() if not skip)
    silent = sum(count.traces for (skip, _), count in totals.items() if skip == Skip.NO_CONTENT)
    notes = [f"{judgeable:,} judgeable traces in the last week."]
    if silent:
        notes.append(f"{silent:,} could not be judged. For each, {no_content_explanation(unread)}.")
    cut = [verdict.final.error for verdict in unscored if verdict.final.error_code in ("truncated", "not_recorded")]
    if cut:
        notes.append(f"Some traces were unscored as {cut[0]}")
    if shared:
        notes.append(
            "These conversation ids are constants or are shared by several users, so their traces are not joined "
            f"into conversations: {', '.join(shared)}. Give each conversation an id of its own."
        )
    if judgeable:
        seen = {stratum for _, stratum in totals}
        notes += [f"The rule {rule.name} matched none." for rule in settings.sampling.rules if rule.name not in seen]
    if cut or silent > judgeable / 10:
        raise UserError(" ".join(notes))
    return " ".join(notes)


def _queues(database: Database, settings: Settings, rubrics: Mapping[str, Rubric]) -> list[Finding]:
    try:
        stalls = find_stalls(database, settings, rubrics, time.time())
        with database.read() as connection:
            # Work that waits for `serve` to start is no failure, or `doctor && serve` could never start it.
            is_stopped = not is_serving(connection, time.time())
    except UserError as error:
        return [Finding("queues", False, str(error))]
    findings = [Finding(f"queues.{stall.queue}", is_stopped, f"{stall.title}. {stall.detail}") for stall in stalls]
    return findings or [Finding("queues", True, "nothing is stalled")]


def _rubric(database: Database, settings: Settings, rubric: Rubric) -> str:
    if rubric.check:
        refuse_broken_check(rubric)
        return f"version {rubric.version}; an exact check"
    calibration = calibration_state(database, rubric, settings.judges, time.time())
    return f"version {rubric.version}; {calibration.summary(rubric.name)}"


def _measurement(database: Database, config: Config) -> Iterator[Finding]:
    """Says how well the last seven days were measured. This is advice, so it never keeps `serve` from starting."""
    now = time.time()
    with database.read() as connection:
        week = rates_in_window(connection, *RateWindow.last(WEEK, now))
        falls = visible_falls(connection, config, week, now)
    for estimate in week:
        if (name := estimate.evaluator_version.rubric) not in config.rubrics:
            continue
        if overturns := estimate.overturns:
            advice = overturns.advice(config.settings.drift.audit_disagreement)
            yield Finding(f"cheap_judge.{name}", True, f"{overturns.summary} {advice or ''}".rstrip())
        if name in falls:
            yield Finding(f"drift.{name}", True, falls[name].summary)


def _unrouted_alerts(database: Database, settings: Settings) -> Iterator[Finding]:
    """This is advice too, since leaving some alerts out may be intended."""
    with database.read() as connection:
        unrouted = without_sink(connection, settings.alerts, time.time()) if settings.alerts else []
    for alert in unrouted:
        values = {"kind": (alert.kind,), "rubric": (alert.rubric or "",), **alert.segments}
        about = "; ".join(f"{name}: {', '.join(its)}" for name, its in values.items() if any(its))
        advice = "Widen a sink's `when`, or add a sink without one."
        yield Finding("alerts", True, f"Alert {alert.id} matched no sink: {alert.title} ({about}). {advice}")


def _routes_for_no_rubric(config: Config) -> Iterator[Finding]:
    """A misspelt rubric would keep alerts from one team unnoticed, as long as another sink takes them."""
    for sink in config.settings.alerts:
        for pattern in sink.when.get("rubric", ()):
            if not any(fnmatchcase(name, pattern) for name in config.rubrics):
                detail = f"Its `when` names the rubric {pattern!r}, but the rubrics are {', '.join(config.rubrics)}."
                yield Finding(f"alerts.{sink.name}", False, f"{detail} Correct the name, or remove it.")


def _broker(settings: Settings) -> str:
    if not settings.broker:
        return "in this process"
    try:
        # This is the connection that `serve` makes, so both parse the address and verify certificates alike.
        with celery_app(settings).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except (OperationalError, redis.RedisError, ValueError, LookupError, TypeError) as error:
        hint = " For a private CA, add ?ssl_ca_certs=FILE to the address." * ("CERTIFICATE_VERIFY" in str(error))
        raise UserError(f"Cannot use Redis at {origin(settings.broker)}: {error}{hint}") from None
    return f"Redis at {origin(settings.broker)} answers"


def _port(settings: Settings, name: str, address: HostPort) -> str:
    try:
        socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET).close()
    except OSError as error:
        # The gRPC port has no health page, so the HTTP listener of the same process is asked instead.
        if not _is_tracejudge(settings, settings.listen.http if name == "grpc" else address):
            raise cannot_listen(name, address, error) from None
        return f"tracejudge is listening on {address}"
    return f"{address} is free"


def _is_tracejudge(settings: Settings, address: HostPort | None) -> bool:
    try:
        # Skipping verification is safe as no secret is sent, and the certificate may not name this address.
        url = f"{'https' if settings.listen.tls else 'http'}://{address}/healthz"
        return httpx2.get(url, verify=False, trust_env=False, timeout=3).text.startswith("tracejudge")
    except httpx2.HTTPError:
        return False


def _sink(make: Callable[[SinkT], Sink], settings: SinkT) -> str:
    return make(settings).check()
