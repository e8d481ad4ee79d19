"""Starts the roles of `serve`, and stops them in pipeline order, so that work in progress is finished."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache, partial

from aiohttp import web

from exporters.delivery import queues
from exporters.delivery.loop import deliver_if_due
from exporters.own_port import refuse_own_port
from judgecore.errors import UserError
from judgecore.runtime import collect_garbage_rarely
from judgecore.settings.listen import HostPort
from judgecore.store.database import Database
from judgecore.store.queues import backfill, schedule, workers
from rubrics.config import Config
from rubrics.validation import refuse_broken_check
from sampler.decide.decider import Decider
from sampler.receive.health import add_health_routes
from sampler.receive.http import receiver_app
from sampler.receive.intake import Intake
from sampler.side_processes import SideProcesses
from tracejudge.console.app import console_app
from tracejudge.queries.verdicts.trace_ids import find_trace_id
from tracejudge.service import Role
from tracejudge.service.clock import ServiceClock
from tracejudge.service.listeners import grpc_listener, http_listener, require_tokens
from tracejudge.service.loops import repeating
from tracejudge.service.stall_alerts import CHECK_EVERY_SECONDS, StallAlerts
from worker.budget.thinning import current_thinning
from worker.queue.celery_app import celery_app
from worker.queue.celery_worker import celery_worker
from worker.queue.dispatch import send_due_jobs, send_due_scheduled
from worker.queue.runner import LEASE_SECONDS, queues_with_keys, running
from worker.queue.schedule import scheduled_jobs

log = logging.getLogger(__name__)

_PORTS = {Role.SAMPLER: ("http", "grpc"), Role.CONSOLE: ("console",)}


class Service:
    """`urls` holds the base URLs of the `http`, `console` and `health` listeners, once they are open."""

    def __init__(self, config: Config, roles: Collection[Role], health: HostPort | None = None) -> None:
        settings = config.settings
        require_tokens(settings.listen, [name for role in roles for name in _PORTS.get(role, ())])
        refuse_own_port(settings)
        if Role.SCHEDULER in roles and Role.WORKER not in roles and not settings.broker:
            raise UserError("Without a `broker`, the scheduler must run in the worker's process. Add --role worker.")
        self.urls: dict[str, str] = {}
        self.stopping = asyncio.Event()
        self.failed = False
        self._config = config
        self._settings = settings
        self._roles = roles
        self._health = health
        self._has_started = False
        self._can_accept: Callable[[], bool] = lambda: True
        self._rubrics = config.rubrics
        needs_a_model = not all(rubric.check for rubric in self._rubrics.values())
        self.missing_judge = settings.judges.missing if needs_a_model else None
        self._celery = celery_app(settings)
        self.database = Database.open(settings)
        self._clock = ServiceClock(self.database, settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop_signal, self.stopping.set)
        async with AsyncExitStack() as stopped_last, AsyncExitStack() as stopped_first:
            # The ports are opened first, because a port in use is the likeliest reason to fail.
            if self._health:
                await self._start_health(stopped_last, self._health)
            if Role.SAMPLER in self._roles:
                await self._start_sampler(stopped_first, stopped_last)
            if Role.CONSOLE in self._roles and (address := self._settings.listen.console):
                app = console_app(self.database, self._config)
                listener = http_listener("console", app, address, self._settings.listen.tls)
                self.urls["console"] = await stopped_first.enter_async_context(listener)
            if Role.WORKER in self._roles:
                await self._start_worker(stopped_last)
            await self._start_dispatch(stopped_first)
            await self._start_stall_alerts(stopped_first)
            collect_garbage_rarely()
            self._has_started = True
            yield

    async def _start_health(self, stack: AsyncExitStack, address: HostPort) -> None:
        """This port closes last, so that a process which is finishing its work is alive but not ready."""

        def can_work() -> bool:
            return self._has_started and not self.stopping.is_set() and self._can_accept()

        app = web.Application()
        add_health_routes(app, self.database, can_work)
        self.urls["health"] = await stack.enter_async_context(http_listener("health", app, address, None))

    async def _start_sampler(self, stopped_first: AsyncExitStack, stopped_last: AsyncExitStack) -> None:
        database, settings, listen = self.database, self._settings, self._settings.listen
        processes = SideProcesses()
        intake = Intake(database, settings, processes)
        self._can_accept = intake.can_accept
        if listen.http:
            app = receiver_app(intake, database, partial(find_trace_id, database))
            listener = http_listener("http", app, listen.http, listen.tls)
            self.urls["http"] = await stopped_first.enter_async_context(listener)
        if listen.grpc:
            await stopped_first.enter_async_context(grpc_listener(intake, listen.grpc, listen.tls))
        thinning_in_second = lru_cache(maxsize=1)(partial(current_thinning, database, settings))

        # A decider measures quiet time from its own start. Replacing it after a clock step keeps traces waiting.
        @lru_cache(maxsize=1)
        def decider(_clock_steps: int) -> Decider:
            return Decider(database, settings, self._rubrics, lambda now: thinning_in_second(math.ceil(now)), processes)

        def decide(now: float) -> bool:
            return decider(self._clock.steps).decide_due(now)

        decider(self._clock.steps)
        # The slower loop matters only under a backlog: it uses the database while the other waits for decoding.
        for idle_seconds in (0.25, 2):
            await stopped_first.enter_async_context(repeating("sampling", decide, self._clock.now, idle_seconds))
        await self._start_delivery(stopped_last, queues.sampler_loops(database, settings))

    async def _start_worker(self, stack: AsyncExitStack) -> None:
        database, settings = self.database, self._settings
        for rubric in self._rubrics.values():
            await asyncio.to_thread(refuse_broken_check, rubric)
        with database.write() as connection:
            backfill.repin(connection, self._rubrics)
        await self._start_delivery(stack, queues.worker_loops(database, settings))
        queues_taken = queues_with_keys(settings.judges, self._rubrics)
        runner = await stack.enter_async_context(running(database, settings, self._rubrics, queues=queues_taken))
        has_keys = not self.missing_judge
        consumer = stack.enter_context(celery_worker(self._celery, database, self._config, runner, has_keys))
        capacity = 0 if self.missing_judge else runner.capacity
        capacities = [
            workers.QueueCapacity(name, self._rubrics[name].version, escalated, runner.capacity)
            for name, escalated in runner.queues
        ]
        loop = asyncio.get_running_loop()

        def announce(now: float) -> None:
            if not consumer.is_alive():
                log.error("The Celery worker has stopped, so this process stops too.")
                loop.call_soon_threadsafe(self.stopping.set)
                self.failed = True
            with database.write() as connection:
                workers.announce(connection, runner.owner, capacity, now + LEASE_SECONDS, capacities)

        await stack.enter_async_context(repeating("heartbeat", announce, self._clock.now, LEASE_SECONDS / 3))

    async def _start_dispatch(self, stack: AsyncExitStack) -> None:
        reaches_workers = Role.WORKER in self._roles or self._settings.broker
        if reaches_workers and set(self._roles) != {Role.CONSOLE}:
            send_jobs = partial(send_due_jobs, self._celery, self.database)
            await stack.enter_async_context(repeating("dispatch", send_jobs, self._clock.now, 0.1))
        if Role.SCHEDULER in self._roles:
            names = scheduled_jobs(self._settings)
            with self.database.write() as connection:
                schedule.start(connection, names, time.time())
            send_scheduled = partial(send_due_scheduled, self._celery, self.database, names)
            await stack.enter_async_context(repeating("schedule", send_scheduled, self._clock.now, 0.25))

    async def _start_delivery(self, stack: AsyncExitStack, loops: list[queues.DeliveryLoop]) -> None:
        for name, step, idle_seconds in loops:
            await stack.enter_async_context(repeating(name, step, self._clock.now, idle_seconds, finish=True))

    async def _start_stall_alerts(self, stack: AsyncExitStack) -> None:
        """Runs in every role, and delivers its own alerts, since the workers may be what has stalled."""
        if Role.WORKER not in self._roles:
            for queue, sink in queues.alert_queues(self._settings).items():
                step = partial(deliver_if_due, self.database, queue, sink)
                await self._start_delivery(stack, [queues.DeliveryLoop(queue, step, 1)])
        stall_alerts = StallAlerts(self.database, self._settings, self._rubrics)
        await stack.enter_async_context(
            repeating("stall alerts", lambda _: stall_alerts.check(), time.time, CHECK_EVERY_SECONDS)
        )
