"""Limits the size of OTLP requests."""

from judgecore.settings.listen import Listen
from sampler.otlp.records import OtlpRequest, resources_in

MAX_ITEMS = 100_000
MAX_REPEATED_BYTES = 256 * 2**20


class TooLarge(Exception):
    """The client must not send this request again, though it may send its parts."""


def body_limit(listen: Listen) -> int:
    return listen.max_request_mb * 2**20


def body_too_large(limit: int) -> str:
    return f"The body is over {limit >> 20} MiB, the limit set by `listen.max_request_mb`."


def refuse_oversized(request: OtlpRequest) -> None:
    """Raises TooLarge if the request would take too much memory once it is split by trace."""
    items = repeated = 0
    for group, scopes in resources_in(request):
        resource_bytes = group.resource.ByteSize() + len(group.schema_url)
        for scope, messages in scopes:
            items += len(messages)
            repeated += len(messages) * (resource_bytes + scope.scope.ByteSize() + len(scope.schema_url))
    if items > MAX_ITEMS:
        raise TooLarge(f"The request has {items:,} spans or log records, and the limit is {MAX_ITEMS:,}.")
    if repeated > MAX_REPEATED_BYTES:
        raise TooLarge(
            f"The request's resources and scopes, counted once for each span, come to {repeated >> 20:,} MiB, "
            f"and the limit is {MAX_REPEATED_BYTES >> 20} MiB. Send smaller batches."
        )
