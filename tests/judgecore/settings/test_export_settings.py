import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings, load_settings


def from_environment(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    return Settings().export


def test_the_standard_variables_supply_the_sink(monkeypatch):
    [sink] = from_environment(
        monkeypatch, ENDPOINT="https://otlp.test", HEADERS="a=1", TRACES_HEADERS="Authorization=Basic%20eA==, b = 2"
    )
    assert (sink.name, sink.protocol, sink.path, sink.port) == ("otlp", "http/protobuf", None, 443)
    assert {name: value.get_secret_value() for name, value in sink.headers.items()} == {
        "Authorization": "Basic eA==",
        "b": "2",
    }


def test_the_traces_endpoint_is_used_as_it_stands(monkeypatch):
    assert from_environment(monkeypatch, TRACES_ENDPOINT="https://otlp.test/spans")[0].path == ""


@pytest.mark.parametrize(("insecure", "scheme"), [("true", "http"), ("false", "https")])
def test_a_grpc_endpoint_needs_no_scheme(monkeypatch, insecure, scheme):
    [sink] = from_environment(monkeypatch, ENDPOINT="tempo:4317", PROTOCOL="grpc", INSECURE=insecure)
    assert sink.endpoint.get_secret_value() == f"{scheme}://tempo:4317"


@pytest.mark.parametrize(
    ("name", "value"),
    [("ENDPOINT", "hunter2:4318"), ("HEADERS", "Bearer hunter2"), ("CERTIFICATE", "none.pem"), ("COMPRESSION", "lz4")],
)
def test_a_bad_variable_is_named_and_its_value_is_not(monkeypatch, name, value):
    with pytest.raises(UserError, match=f"^OTEL_EXPORTER_OTLP_{name}: ") as error:
        from_environment(monkeypatch, **{"ENDPOINT": "https://otlp.test", name: value})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("type: otel, endpoint: 'http://a'", "'otlp', 'otlp_logs', 'phoenix', 'langfuse', 'mlflow'"),
        ("type: otlp, endpont: 'http://a'", "nearest known key is 'endpoint'"),
        ("type: otlp, endpoint: 'http://a', certificate: tracejudge.yaml", "cannot read PEM certificates"),
        ("type: otlp, endpoint: 'http://a', headers: {key: “hunter2”}", "one line of ASCII"),
        ("type: otlp, endpoint: 'http://a', headers: {Bearer hunter2}", "header name"),
        ("type: langfuse, endpoint: 'http://a', public_key: pk", "secret_key"),
    ],
)
def test_a_bad_entry_is_explained(tmp_path, entry, cause):
    file = tmp_path / "tracejudge.yaml"
    file.write_text(f"export: [{{{entry}}}]", encoding="utf-8")
    with pytest.raises(UserError, match=cause) as error:
        load_settings(file)
    assert "hunter2" not in str(error.value)
