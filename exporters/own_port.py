"""Refuses settings that would export verdicts to one of tracejudge's own ports."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.export import otlp_variable
from judgecore.settings.fields import origin


def refuse_own_port(settings: Settings) -> None:
    listeners = {"http": settings.listen.http, "grpc": settings.listen.grpc, "console": settings.listen.console}
    for sink in settings.export:
        target = origin(sink.endpoint)
        for name, address in listeners.items():
            if address and address.port == sink.port and _is_this_machine(urlsplit(target).hostname):
                variable = "export" not in settings.model_fields_set and otlp_variable("ENDPOINT")
                source = f"{variable}, which stands in for `export`," if variable else f"The export {sink.name!r}"
                raise UserError(
                    f"{source} points at {target}, which is tracejudge's own `listen.{name}` ({address}), so no "
                    f"verdict would reach a backend. Give `export` the tracing backend's address (or [] for none). "
                    f"If the backend has port {address.port}, move `listen.{name}` to another."
                )


def _is_this_machine(host: str | None) -> bool:
    """Only this machine's own addresses can be bound. A name that does not resolve yet is another machine's."""
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return host == "::1"
