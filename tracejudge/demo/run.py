"""Runs the real service on a throw-away database, and feeds it the sample agent's traffic."""

import asyncio
import os
import socket
import tempfile
import time
from contextlib import AsyncExitStack

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.judges import Judges
from judgecore.settings.listen import HostPort
from rubrics.config import Config
from tracejudge.demo import judge
from tracejudge.demo.agent import send_two_weeks
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.demo.simulated_sinks import SimulatedSinks
from tracejudge.demo.tour import show_results
from tracejudge.output.terminal import heading, progress, say
from tracejudge.queries.status import PipelineStatus, pipeline_status
from tracejudge.service import Role
from tracejudge.service.listeners import http_listener
from tracejudge.service.roles import Service

_RUNS = 4200
_LIVE_RUNS = 400
LIVE_CAP_USD = 1.0
_ANY_PORT = HostPort("127.0.0.1", 0)
_STALLED_SECONDS = 180


async def run_demo(live_judges: Judges | None, keep_serving: bool) -> None:
    # They would redirect, thin or switch off the sample agent's spans.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracejudge-demo-"))
        sinks = SimulatedSinks()
        sinks_url = await stack.enter_async_context(http_listener("http", sinks.app, _ANY_PORT, None))
        if live_judges:
            models = " and ".join(tier[0].model for tier in (live_judges.cheap, live_judges.strong) if tier)
            say(f"Judging with {models} on your key, under a cap of ${LIVE_CAP_USD:.2f}. The agent is scripted.")
        else:
            say("The judges are SIMULATED: rules on a loopback server, called through the real SDKs. No key is used.")
            say("The agent is scripted. All else is the real pipeline, on a database that is deleted afterwards.")
        judges = live_judges or _simulated(stack.enter_context(SimulatedProvider(judge.respond, record=False)))
        config = Config.of(_settings(folder, sinks_url, judges, is_live=bool(live_judges)))
        service = Service(config, list(Role))
        await stack.enter_async_context(service.running())
        runs = _LIVE_RUNS if live_judges else _RUNS
        status = await asyncio.to_thread(_send_and_wait, service, config, runs)
        if not live_judges:
            await asyncio.to_thread(_wait_for_alert, service, sinks)
        show_results(service.database, status, sinks)
        if keep_serving:
            heading(f"The console is at {service.urls['console']} until you press Ctrl-C.")
            await service.stopping.wait()


def _simulated(provider: SimulatedProvider) -> Judges:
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
            # Real judges cost money, so the live demo does not judge all of its second release.
            "sampling": {"quiet_seconds": 1} | ({"min_per_new_variant": 0} if is_live else {}),
            "judges": judges,
            "budget": {"usd_per_day": LIVE_CAP_USD} if is_live else {},
            "drift": {"every_seconds": 1, "regression_size": 100},
            "export": [{"type": "otlp", "endpoint": sinks_url}],
            "alerts": [{"type": "webhook", "url": f"{sinks_url}/alerts"}],
        }
    )


def _send_and_wait(service: Service, config: Config, runs: int) -> PipelineStatus:
    with progress("Sending two weeks of traffic", runs) as advance:
        for sent in send_two_weeks(service.urls["http"], runs, time.time()):
            advance(sent)
    shown, moved_at = 0, time.monotonic()
    with progress("Sampling, judging and exporting", runs) as advance:
        while (status := pipeline_status(service.database, config, time.time())).pending:
            if (done := max(runs - status.pending, 0)) != shown:
                advance(done - shown)
                shown, moved_at = done, time.monotonic()
            paused = any(trouble.paused for trouble in status.judges_in_trouble)
            if (paused and status.judging.error) or time.monotonic() - moved_at > _STALLED_SECONDS:
                stages = f"{status.undecided:,} traces undecided, {status.judging.jobs:,} to judge"
                raise UserError(f"The demo is stuck with {stages}. {status.judging.error or 'Is the machine busy?'}")
            _pause(service)
    if status.traces_received != runs:
        raise UserError(f"The demo sent {runs:,} traces, but {status.traces_received:,} arrived. Please report this.")
    return status


def _wait_for_alert(service: Service, sinks: SimulatedSinks) -> None:
    deadline = time.monotonic() + _STALLED_SECONDS
    with progress("Waiting for the drift job"):
        while not sinks.alerts:
            if time.monotonic() > deadline:
                raise UserError(f"The demo's drift alert did not arrive in {_STALLED_SECONDS} s. Run the demo again.")
            _pause(service)


def _pause(service: Service) -> None:
    if service.stopping.is_set():
        raise UserError("The demo was stopped.")
    time.sleep(0.4)
