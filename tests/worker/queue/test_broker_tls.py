import pytest
from kombu import pools

from judgecore.errors import UserError
from judgecore.settings import Settings
from tests.support.certificates import self_signed
from tests.support.programs import Process, free_port, program
from tracejudge.commands.runs import doctor_checks
from worker.queue import dispatch
from worker.queue.celery_app import ANY_WORKER_QUEUE, SCHEDULED_TASK, celery_app


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Its certificate is its own authority, and names 127.0.0.1 only."""
    folder, port = tmp_path_factory.mktemp("redis"), free_port()
    tls = self_signed(folder)
    server = program("redis-server", apt="redis-server", conda="redis-server", brew="redis")
    command = [server, "--port", 0, "--tls-port", port, "--bind", "127.0.0.1", "--save", "", "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", tls["certificate"], "--tls-key-file", tls["key"]]
    with Process(command, folder / "redis.log", port=port):
        yield {"port": port, "ca": tls["certificate"]}


def send_task(settings):
    app = celery_app(settings)
    app.conf.broker_transport_options["max_retries"] = 0
    # kombu would reuse another case's connection, since it pools them without regard to their TLS options.
    pools.reset()
    dispatch._send(app, SCHEDULED_TASK, "metrics", ANY_WORKER_QUEUE)


@pytest.mark.parametrize("connect", [send_task, doctor_checks._broker])
@pytest.mark.parametrize(
    ("address", "refusal"),
    [
        ("127.0.0.1:{port}/0", "self.signed certificate"),
        ("localhost:{port}/0?ssl_ca_certs={ca}", "Hostname mismatch"),
        ("127.0.0.1:{port}/0?ssl_ca_certs={ca}", None),
        ("127.0.0.1:{port}/0?ssl_cert_reqs=none", None),
    ],
)
def test_the_certificate_and_its_name_are_verified_by_default(tls_redis, connect, address, refusal):
    settings = Settings(broker="rediss://" + address.format(**tls_redis))
    if refusal:
        with pytest.raises(UserError, match=refusal):
            connect(settings)
    else:
        connect(settings)
