"""Runs the real service on a throw-away database, and feeds it the sample agent's traffic."""

import asyncio
import os
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.judges import Judges
from judgecore.settings.listen import HostPort
from judgecore.times import HOUR, hour_of
from rubrics.config import Config
from tracejudge.demo import judge, script
from tracejudge.demo.agent import count_traces, send_visits
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.demo.simulated_sinks import SimulatedSinks
from tracejudge.demo.tour import show_results
from tracejudge.output.terminal import heading, progress, say
from tracejudge.queries.status import PipelineStatus, pipeline_status
from tracejudge.service import Role
from tracejudge.service.listeners import http_listener
from tracejudge.service.roles import Service
from worker.drift.check import check_drift
from worker.failures.job import sort_failures

_VISITS = 4200
_LIVE_VISITS = 150
LIVE_CAP_USD = 1.0
_ANY_PORT = HostPort("127.0.0.1", 0)
_STALLED_SECONDS = 180
_STORY = f"""\
A scripted support agent sends two weeks of traces. {script.OUTAGE_DAYS} days ago its parcel tracker began to time out,
and {script.CANARY_DAYS} days ago a faulty version {script.CANARY} took {script.CANARY_SHARE:.0%} of the traffic. \
Its users, tracing backend and
webhook are stand-ins too. All else is the real pipeline, on a database that is deleted afterwards."""


class FinishedDemo(NamedTuple):
    service: Service
    config: Config
    status: PipelineStatus
    sinks: SimulatedSinks


async def run_demo(live_judges: Judges | None, keep_serving: bool) -> None:
    if live_judges:
        models = " and ".join(tier[0].model for tier in (live_judges.cheap, live_judges.strong) if tier)
        say(f"Judging with {models} on your key, under a cap of ${LIVE_CAP_USD:.2f}.")
    else:
        say("The judges are SIMULATED: local rules write the verdicts and name the failure modes. No key is used.")
    say(_STORY)
    async with finished_demo(live_judges) as (service, config, status, sinks):
        show_results(service.database, config, status, sinks)
        if keep_serving:
            heading(f"The console is at {service.urls['console']} until you press Ctrl-C.")
            await service.stopping.wait()


@asynccontextmanager
async def finished_demo(live_judges: Judges | None) -> AsyncIterator[FinishedDemo]:
    """Yields once all the traffic is judged and the alerts are sent. The service runs until the block ends."""
    # They would redirect, thin or switch off the sample agent's spans.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracejudge-demo-"))
        sinks = SimulatedSinks()
        sinks_url = await stack.enter_async_context(http_listener("http", sinks.app, _ANY_PORT, None))
        judges = live_judges or _simulated(stack.enter_context(SimulatedProvider(judge.respond, record=False)))
        config = Config.of(_settings(folder, sinks_url, judges, is_live=bool(live_judges)))
        service = Service(config, list(Role))
        await stack.enter_async_context(service.running())
        visits = list(script.two_weeks(_LIVE_VISITS if live_judges else _VISITS))
        status = await asyncio.to_thread(_send_and_review, service, config, visits)
        yield FinishedDemo(service, config, status, sinks)


def _simulated(provider: SimulatedProvider) -> Judges:
    provider.respond_about_modes = judge.respond_about_modes
    tiers = {
        "cheap": [provider.judge("openai", judge.CHEAP, price={"input": 0.1, "output": 0.5})],
        "strong": [provider.judge("anthropic", judge.STRONG, price={"input": 2, "output": 10})],
    }
    return Judges.model_validate(tiers)


def _settings(folder: str, sinks_url: str, judges: Judges, is_live: bool) -> Settings:
    with socket.create_server(_ANY_PORT) as probe:
        # Alerts link to the console, so its port must be known before it opens.
        console = _ANY_PORT._replace(port=probe.getsockname()[1])
    return Settings.model_validate(
        {
            "database": f"sqlite:///{folder}/demo.db",
            "listen": {"http": _ANY_PORT, "grpc": None, "console": console},
            # At 300 visits a day, the default of 10% would leave most hours with no verdict to compare the canary with.
            "sampling": {"quiet_seconds": 1, "conversation_idle_seconds": 2} | ({} if is_live else {"successes": 0.3}),
            "judges": judges,
            "budget": {"usd_per_day": LIVE_CAP_USD} if is_live else {},
            # A check in the middle of the traffic would raise alerts with figures that are out of date at the end.
            "drift": {"every_seconds": HOUR, "regression_size": 100},
            "export": [{"type": "otlp", "endpoint": sinks_url}],
            "alerts": [{"type": "webhook", "url": f"{sinks_url}/alerts"}],
        }
    )


def _send_and_review(service: Service, config: Config, visits: list[script.Visit]) -> PipelineStatus:
    traces = count_traces(visits)
    with progress("Sending two weeks of traffic", traces) as advance:
        # Ending on the hour puts the same traces into the same hours on every run.
        for sent in send_visits(service.urls["http"], visits, hour_of(time.time())):
            advance(sent)
    status = _wait_until_idle(service, config, "Sampling, judging and exporting", traces)
    if status.traces_received != traces:
        raise UserError(f"The demo sent {traces:,} traces, but {status.traces_received:,} arrived. Please report this.")
    # The service runs these two jobs on timers, for which the demo does not wait.
    with progress("Naming failure modes and checking for drift"):
        sort_failures(service.database, config, time.time(), at_once=True)
        check_drift(service.database, config, time.time())
    return _wait_until_idle(service, config, "Sending alerts", None)


def _wait_until_idle(service: Service, config: Config, description: str, traces: int | None) -> PipelineStatus:
    left, moved_at = traces or 0, time.monotonic()
    with progress(description, traces) as advance:
        while True:
            status = pipeline_status(service.database, config, time.time())
            if not (waiting := status.pending + status.conversations_waiting):
                return status
            if waiting != left:
                advance(left - waiting)
                left, moved_at = waiting, time.monotonic()
            paused = any(trouble.paused for trouble in status.judges_in_trouble)
            if (paused and status.judging.error) or time.monotonic() - moved_at > _STALLED_SECONDS:
                stages = f"{status.undecided:,} traces undecided, {status.judging.jobs:,} to judge"
                raise UserError(f"The demo is stuck with {stages}. {status.judging.error or 'Is the machine busy?'}")
            if service.stopping.is_set():
                raise UserError("The demo was stopped.")
            time.sleep(0.4)
