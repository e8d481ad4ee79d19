"""Every outgoing connection checks the server's certificate, and the name in it."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from exporters.alerts import alert_sink
from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.alert import Alert
from judgecore.errors import UserError
from judgecore.settings import Settings
from sampler.pull import check_source
from tests.support.certificates import self_signed
from worker.alerts.alerting import notice


class Teapot(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_error(418)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tls = self_signed(tmp_path_factory.mktemp("tls"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls["certificate"], tls["key"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Teapot) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.certificate, server.requests = tls["certificate"], 0
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def export(url, **entry):
    keys = {"public_key": "pk", "secret_key": "sk"} if entry["type"] == "langfuse" else {}
    verdict_sink(Settings(export=[entry | keys | {"endpoint": url}]).export[0]).check()


def alert(url, **entry):
    settings = Settings(alerts=[entry | {"url": url}])
    alert_sink(settings.alerts[0]).send([notice(settings, Alert("id", "operational", "title", "", 0))])


def pull(url, **entry):
    check_source(Settings(pull=[entry | {"url": url}]).pull[0])


def reaches(server, connect, url, **entry):
    before = server.requests
    with pytest.raises((SinkDown, UserError)):
        connect(f"{url}:{server.server_port}", **entry)
    return server.requests > before


@pytest.mark.parametrize(
    ("connect", "kind"),
    [
        *((export, kind) for kind in ("otlp", "otlp_logs", "phoenix", "langfuse", "mlflow")),
        *((alert, kind) for kind in ("webhook", "alertmanager")),
        *((pull, kind) for kind in ("jaeger", "tempo", "phoenix", "langfuse")),
    ],
)
def test_nothing_is_sent_to_a_server_with_an_unknown_certificate_or_another_name(server, connect, kind):
    assert not reaches(server, connect, "https://127.0.0.1", type=kind)
    assert not reaches(server, connect, "https://localhost", type=kind, certificate=server.certificate)
    assert reaches(server, connect, "https://127.0.0.1", type=kind, certificate=server.certificate)


def test_apprise_checks_the_certificate_too(server, monkeypatch):
    assert not reaches(server, alert, "jsons://127.0.0.1", type="apprise")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.certificate)
    assert reaches(server, alert, "jsons://127.0.0.1", type="apprise")
