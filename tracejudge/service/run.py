"""Runs the service until it is stopped, and logs its addresses and any missing settings at the start."""

import logging
from collections.abc import Collection

from judgecore.settings import Settings
from judgecore.settings.listen import HostPort
from rubrics.config import Config
from tracejudge.queries.first_traces import first_traces_notice
from tracejudge.service import Role
from tracejudge.service.roles import Service
from worker.budget.spending import unpriced_notice

log = logging.getLogger(__name__)


async def run_until_stopped(config: Config, roles: Collection[Role], health: HostPort | None) -> bool:
    """Returns True if the service was asked to stop, and False if it failed."""
    service = Service(config, roles, health)
    async with service.running():
        _log_startup(service, config.settings, roles)
        await service.stopping.wait()
        log.info("Stopping: finishing the work in progress.")
    service.database.close()
    return not service.failed


def _log_startup(service: Service, settings: Settings, roles: Collection[Role]) -> None:
    log.info("Database: %s. Broker: %s.", service.database, "Redis" if settings.broker else "in this process")
    if "http" in service.urls:
        log.info("OTLP over HTTP: %s/v1/traces", service.urls["http"])
    if Role.SAMPLER in roles and settings.listen.grpc:
        log.info("OTLP over gRPC: %s", settings.listen.grpc)
    if "console" in service.urls:
        log.info("Console: %s", service.urls["console"])
    if "health" in service.urls:
        log.info("Health probes: %s/healthz and /readyz", service.urls["health"])
    if Role.SAMPLER in roles:
        with service.database.read() as connection:
            if notice := first_traces_notice(connection, settings.sampling):
                log.info("%s", notice)
    if Role.WORKER in roles:
        if missing := service.missing_judge:
            log.warning("%s Until then traces are sampled and kept; they are judged after a restart.", missing)
        else:
            for tier, judges in (("Cheap", settings.judges.cheap), ("Strong", settings.judges.strong)):
                log.info("%s tier: %s.", tier, ", ".join(judge.model for judge in judges) or "none")
        if notice := unpriced_notice(settings):
            log.warning("%s", notice)
        if not settings.export:
            log.warning("No `export` is set, so verdicts are stored here but not sent to your tracing backend.")
    log.info("Ready: %s.", ", ".join(roles))
