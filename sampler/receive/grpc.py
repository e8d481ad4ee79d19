"""Receives OTLP over gRPC."""

from functools import partial
from typing import Any

import grpc

from judgecore.fragment import BufferedSignal
from judgecore.settings.listen import HostPort, Tls
from sampler.receive.intake import Intake, Overloaded
from sampler.receive.limits import TooLarge
from sampler.receive.unpack import Upload

_SERVICES: dict[str, BufferedSignal] = {
    "opentelemetry.proto.collector.trace.v1.TraceService": "traces",
    "opentelemetry.proto.collector.logs.v1.LogsService": "logs",
}


async def start_grpc(intake: Intake, address: HostPort, tls: Tls | None) -> grpc.aio.Server:
    """Raises RuntimeError when the address is taken."""
    server = grpc.aio.server(
        handlers=[
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.unary_unary_rpc_method_handler(partial(_export, intake, signal))}
            )
            for service, signal in _SERVICES.items()
        ],
        # By default gRPC would share a taken port, and silently get part of another receiver's traffic.
        options=[("grpc.max_receive_message_length", intake.max_request_bytes), ("grpc.so_reuseport", 0)],
    )
    if tls:
        credentials = grpc.ssl_server_credentials([(tls.key.read_bytes(), tls.certificate.read_bytes())])
        server.add_secure_port(str(address), credentials)
    else:
        server.add_insecure_port(str(address))
    await server.start()
    return server


async def _export(intake: Intake, signal: BufferedSignal, body: bytes, context: Any) -> bytes:
    if not intake.is_authorized(dict(context.invocation_metadata()).get("authorization")):
        advice = "Send the metadata `authorization: Bearer TOKEN`, with `listen.ingest_token`."
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, advice)
    try:
        response = await intake.accept(Upload(signal, body))
    except ValueError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"Cannot read the request: {error}")
    except TooLarge as error:
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
    except Overloaded as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
    return response.SerializeToString()
