"""A running `tracejudge serve`, and judges for it to call."""

import time
from contextlib import closing

import httpx2

from judgecore.settings import load_settings
from judgecore.store.database import Database
from rubrics.config import Config
from tests.support.cli import TRACEJUDGE
from tests.support.pipeline import skip_first_traces
from tests.support.programs import Process, free_port, wait_for
from tracejudge.queries.status import pipeline_status

PRICE = {"input": 0.1, "output": 0.5}


def reply(verdict="pass", confidence=0.95, justification="The answer does what was asked."):
    """A judge's reply under `task_success`."""
    return {"justification": justification, "disqualifier": "none", "verdict": verdict, "confidence": confidence}


def judges(provider, **escalate):
    """A `judges` section whose cheap tier speaks OpenAI's API and whose strong tier speaks Anthropic's."""
    return {
        "cheap": [provider.judge("openai", "cheap-judge", price=PRICE)],
        "strong": [provider.judge("anthropic", "strong-judge", price=PRICE)],
        "escalate": escalate,
    }


class Serve(Process):
    """One `serve` process on the configuration in `cli`'s folder."""

    def __init__(self, cli, *roles, name=None, when_ready=lambda: None, **options):
        self._when_ready = when_ready
        command = [TRACEJUDGE, "serve", *(part for role in roles for part in ("--role", role))]
        super().__init__(command, cli.folder / f"{name or '-'.join(roles) or 'serve'}.log", cwd=cli.folder, **options)

    def start(self):
        self._starts = self.output().count("Ready:") if self.log.exists() else 0
        super().start()
        self._when_ready()
        return self

    def is_ready(self):
        return self.output().count("Ready:") > self._starts


class Deployment:
    """Writes a tracejudge.yaml with free ports and a short quiet period. `with deployment.serve():` runs it."""

    def __init__(self, cli, *, listen=None, sampling=None, is_new=False, **sections):
        self.cli, self._is_new = cli, is_new
        self.ports = {name: free_port() for name in ("http", "grpc", "console")}
        self.url, self.grpc_url, self.console_url = (f"http://127.0.0.1:{port}" for port in self.ports.values())
        self.sections = sections | {
            "listen": {name: f"127.0.0.1:{port}" for name, port in self.ports.items()} | (listen or {}),
            "sampling": {"quiet_seconds": 0.5} | (sampling or {}),
        }
        self.configure()

    def configure(self, **sections):
        self.sections |= sections
        self.cli.configure(**self.sections)
        self.settings = load_settings(self.cli.folder / "tracejudge.yaml")

    def serve(self, *roles, **options):
        return Serve(self.cli, *roles, when_ready=self.skip_first_traces, **options)

    def skip_first_traces(self):
        if not self._is_new:
            with closing(Database.open(self.settings)) as database:
                skip_first_traces(database)

    def post(self, request, path="/v1/traces", **headers):
        """Sends an OTLP message, or bytes."""
        body = request if isinstance(request, bytes) else request.SerializeToString()
        headers = {"content-type": "application/x-protobuf"} | {k.replace("_", "-"): v for k, v in headers.items()}
        return httpx2.post(self.url + path, content=body, headers=headers, timeout=30, verify=False)

    def status(self):
        database = Database.open(self.settings)
        try:
            return pipeline_status(database, Config.of(self.settings), time.time())
        finally:
            database.close()

    def settled(self, traces, seconds=90):
        """Waits until so many traces have been decided, judged and exported."""

        def done():
            time.sleep(0.2)
            status = self.status()
            return status.traces_received >= traces and not status.pending and status

        return wait_for(done, f"{traces} traces to go through", seconds)
