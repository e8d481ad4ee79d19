import socket

import pytest

from exporters.own_port import refuse_own_port
from judgecore.errors import UserError
from judgecore.settings import Settings


def exporting_to(endpoint, **listen):
    return Settings(listen=listen, export=[{"type": "otlp", "endpoint": endpoint}])


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "127.0.0.1", "[::1]", "0.0.0.0", socket.gethostname()])
@pytest.mark.parametrize(("port", "listener"), [(4318, "http"), (4317, "grpc"), (8318, "console")])
def test_every_name_of_this_machine_is_refused_on_each_of_our_ports(host, port, listener):
    with pytest.raises(UserError, match=rf"'otlp' points at .* own `listen\.{listener}`"):
        refuse_own_port(exporting_to(f"http://{host}:{port}"))


@pytest.mark.parametrize("listen", [{"http": "127.0.0.1:14318"}, {"http": None}])
def test_the_standard_port_is_allowed_once_we_have_left_it(listen):
    assert refuse_own_port(exporting_to("http://localhost:4318", **listen)) is None


def test_our_port_number_on_another_machine_is_allowed():
    # An address reserved for documentation; the guard sends nothing to it.
    assert refuse_own_port(exporting_to("http://192.0.2.77:4318", http="0.0.0.0:4318")) is None


@pytest.mark.parametrize("variable", ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"])
def test_a_variable_meant_for_the_application_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "http://user:hunter2@localhost:4318/v1/traces")
    with pytest.raises(UserError, match=f"^{variable}, which stands in for `export`") as error:
        refuse_own_port(Settings())
    assert "hunter2" not in str(error.value)
    with pytest.raises(UserError, match=r"^The export 'otlp'"):
        refuse_own_port(exporting_to("http://localhost:4318"))
