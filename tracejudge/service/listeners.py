"""Opens the HTTP and gRPC ports, and refuses to open one to the network without its token."""

import os
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from aiohttp import web

from judgecore.errors import UserError
from judgecore.settings.listen import HostPort, Listen, Tls
from sampler.receive.intake import Intake

_FINISH_SECONDS = 10
TOKENS = {"http": "ingest_token", "grpc": "ingest_token", "console": "console_token"}


def require_tokens(listen: Listen, names: Collection[str]) -> None:
    for name in names:
        address = getattr(listen, name)
        if address and not address.is_loopback and not getattr(listen, TOKENS[name]):
            raise UserError(
                f"`listen.{name}` is {address}, which other machines can reach, so set `listen.{TOKENS[name]}` "
                "to a long random secret."
            )
    if listen.ingest_token and listen.ingest_token == listen.console_token:
        raise UserError(
            "`listen.ingest_token` and `listen.console_token` must differ, as every application knows the first."
        )


def cannot_listen(name: str, address: HostPort, error: OSError) -> UserError:
    # A failed DNS look-up has a negative code, which `os.strerror` does not know.
    cause = (os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror)).lower()
    other = address._replace(port=address.port % 10000 + 10000)
    change = f"with --health {other}" if name == "health" else f'in tracejudge.yaml: listen: {{{name}: "{other}"}}'
    return UserError(
        f"Cannot listen on {address}: {cause}. If a Collector, a backend or another tracejudge has that port, "
        f"give this one its own {change}"
    )


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise UserError(f"`listen.tls`: cannot load {tls.certificate} and {tls.key} as PEM: {error.strerror}") from None
    return context


@asynccontextmanager
async def http_listener(name: str, app: web.Application, address: HostPort, tls: Tls | None) -> AsyncIterator[str]:
    """Serves `app` while the block runs, and yields its base URL."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_FINISH_SECONDS)
    await runner.setup()
    try:
        site = web.TCPSite(runner, *address, ssl_context=server_context(tls) if tls else None, backlog=1024)
        try:
            await site.start()
        except OSError as error:
            raise cannot_listen(name, address, error) from None
        yield f"{'https' if tls else 'http'}://{address._replace(port=runner.addresses[0][1])}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def grpc_listener(intake: Intake, address: HostPort, tls: Tls | None) -> AsyncIterator[None]:
    # Otherwise gRPC's C library logs each of these errors a second time.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from sampler.receive.grpc import start_grpc

    if tls:
        server_context(tls)
    try:
        server = await start_grpc(intake, address, tls)
    except RuntimeError:
        raise cannot_listen("grpc", address, OSError(0, "the address is in use, or not this machine's")) from None
    try:
        yield
    finally:
        await server.stop(_FINISH_SECONDS)
