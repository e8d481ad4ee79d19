"""The `listen` section: the addresses to listen on, with their tokens, TLS and size limits."""

import ipaddress
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, PositiveInt, SecretStr

from judgecore.documents import NamedPath, Section


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def host_and_port(given: Any) -> HostPort:
    host, _, port = str(given).rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:4318")
    return HostPort(host.strip("[]") or "127.0.0.1", int(port))


def _not_blank(token: SecretStr) -> SecretStr:
    """An empty variable must not leave open a port that was meant to be guarded."""
    if not token.get_secret_value().strip():
        raise ValueError("the token is empty; give a long random secret, or leave the setting out")
    return token


Address = Annotated[HostPort, BeforeValidator(host_and_port)]
Token = Annotated[SecretStr, AfterValidator(_not_blank)]


class Tls(Section):
    certificate: NamedPath
    key: NamedPath


class Listen(Section):
    """An address set to null is not opened."""

    http: Address | None = HostPort("127.0.0.1", 4318)
    grpc: Address | None = HostPort("127.0.0.1", 4317)
    console: Address | None = HostPort("127.0.0.1", 8318)
    ingest_token: Token | None = None
    console_token: Token | None = None
    tls: Tls | None = None
    max_request_mb: PositiveInt = 64
    max_buffer_mb: PositiveInt = 8192
