import ssl
import subprocess
import time

import pytest
from aiohttp import web

from judgecore.prompt import JudgePaused
from judgecore.settings.judges import Judges
from tests.support.batch_provider import BatchProvider
from tests.support.programs import program
from tests.worker.providers.asking import GOOD, Worker
from tracejudge.demo.simulated_provider import KEY, Answer, SimulatedProvider
from worker.providers.batch.batches import advance_batches

HEADERS = {"X-Gateway-Key": "Token gateway-secret", "X-Retries": 1}


@pytest.fixture(params=["plain", "sdk"])
def either_path(request, monkeypatch):
    """With a proxy in the environment, even one for another protocol, calls go through the SDK."""
    if request.param == "sdk":
        monkeypatch.setenv("FTP_PROXY", "http://127.0.0.1")


def recording(server):
    server.headers = []

    @web.middleware
    async def record(request, handler):
        server.headers.append(request.headers)
        return await handler(request)

    server.app.middlewares.append(record)
    return server


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with a private authority's certificate, and one for 127.0.0.1 that it signed."""
    folder = tmp_path_factory.mktemp("authority")
    new = [program("openssl", apt="openssl", conda="openssl"), "req", "-x509", "-nodes", "-newkey", "ed25519"]
    for options in (
        "-subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
        "-subj /CN=server -addext subjectAltName=IP:127.0.0.1 -CA ca.pem -CAkey ca.key -keyout key.pem -out server.pem",
    ):
        subprocess.run([*new, *options.split()], cwd=folder, check=True, capture_output=True)
    return folder


class TlsProvider(SimulatedProvider):
    def __init__(self, folder):
        super().__init__(lambda call: GOOD)
        self.url = self.url.replace("http:", "https:")
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "server.pem", folder / "key.pem")

    async def _start(self):
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, ssl_context=self._tls).start()


def test_a_private_authority_is_trusted_only_when_named(sqlite, model, authority, either_path):
    with TlsProvider(authority) as server:
        with Worker(sqlite, server.judge(*model)) as worker:
            assert "as `certificate`" in str(worker.ask())
        with Worker(sqlite, server.judge(*model, certificate=authority / "ca.pem")) as worker:
            assert worker.ask().text


def test_headers_are_sent_and_may_replace_the_keys(sqlite, model, either_path):
    with recording(SimulatedProvider(lambda call: GOOD)) as server:
        judge = server.judge(*model, api_key=None, headers=HEADERS | {"authorization": f"Bearer {KEY}"})
        with Worker(sqlite, judge) as worker:
            assert worker.ask().text
    (sent,) = server.headers
    assert (sent["X-Gateway-Key"], sent["X-Retries"]) == ("Token gateway-secret", "1")
    assert sent.getall("Authorization") == [f"Bearer {KEY}"]


def test_a_header_that_the_server_quotes_is_not_shown(sqlite, provider, model, either_path):
    provider.respond = lambda call: Answer("Error 110: gateway-secret is unknown", status=401)
    with Worker(sqlite, provider.judge(*model, headers=HEADERS)) as worker:
        assert str(worker.ask()).endswith("answered 401: Error 110: [key] is unknown")
        assert "gateway-secret" not in repr(worker.settings) + worker.settings.model_dump_json()


def test_a_redirect_takes_no_header_to_another_host(sqlite, provider, model, either_path):
    with recording(SimulatedProvider(lambda call: GOOD)) as other:
        provider.respond = lambda call: Answer(status=307, headers={"Location": f"{other.url}/v1/messages"})
        with Worker(sqlite, provider.judge(*model, headers=HEADERS)) as worker:
            paused = worker.ask()
    assert isinstance(paused, JudgePaused) and "redirects" in str(paused)
    assert not other.headers


def test_batch_results_on_another_host_are_fetched_without_the_headers(sqlite, clock):
    with recording(BatchProvider(lambda call: GOOD, at_once=True)) as gateway, recording(BatchProvider(None)) as other:
        judge = gateway.judge("anthropic", "claude-haiku-5-5", headers=HEADERS)
        gateway.url, other.batches = other.url, gateway.batches
        with Worker(sqlite, judge) as worker:
            worker.ask(batch=True)
            for _ in range(2):
                clock.skip(5)
                advance_batches(sqlite, worker.settings, time.time())
            assert worker.ask(batch=True).text
    assert all("X-Gateway-Key" in sent for sent in gateway.headers)
    assert ["X-Gateway-Key" in sent for sent in other.headers] == [False]


def test_the_default_tier_takes_over_the_headers_and_certificate(authority):
    named = {"provider": "openai", "model": "gpt-6-luna", "headers": HEADERS, "certificate": authority / "ca.pem"}
    judges = Judges(cheap=[named])
    (cheap,), (strong,) = judges.cheap, judges.strong
    assert (strong.headers, strong.certificate) == (cheap.headers, cheap.certificate)
