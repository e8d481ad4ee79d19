import pytest

from tests.support.otlp_sink import OtlpSink


@pytest.fixture
def receiver():
    with OtlpSink() as sink:
        yield sink


@pytest.fixture(params=["http/protobuf", "grpc"])
def protocol(request):
    return request.param
