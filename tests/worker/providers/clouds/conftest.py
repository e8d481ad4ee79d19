import socket

import pytest

from tests.support.clouds import SimulatedCloud
from tests.worker.providers.asking import GOOD


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """The clouds' libraries must find none of the developer's own logins, and reach no other machine."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLOUDSDK_CONFIG", raising=False)
    look_up, others = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError(f"A test tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not others


@pytest.fixture
def cloud():
    with SimulatedCloud(lambda call: GOOD) as server:
        yield server


@pytest.fixture
def logged_in(cloud, monkeypatch, tmp_path):
    for name, value in cloud.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
