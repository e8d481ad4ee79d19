"""How large a request may be."""

from typing import Any

from judgecore.settings.listen import Listen
from sampler.otlp.records import OtlpRequest, TraceRequest

MAX_ITEMS = 100_000
MAX_REPEATED_BYTES = 256 * 2**20


class TooLarge(Exception):
    """The client must not send this request again, though it may send its parts."""


def body_limit(listen: Listen) -> int:
    return listen.max_request_mb * 2**20


def body_too_large(limit: int) -> str:
    return f"The body is over {limit >> 20} MiB, the limit set by `listen.max_request_mb`."


def refuse_oversized(request: OtlpRequest) -> None:
    """For a request that is small enough to read, but would grow past all bounds when it is split by trace."""
    is_traces = isinstance(request, TraceRequest)
    groups: Any = request.resource_spans if isinstance(request, TraceRequest) else request.resource_logs
    items = repeated = 0
    for group in groups:
        resource_bytes = group.resource.ByteSize() + len(group.schema_url)
        for scope in group.scope_spans if is_traces else group.scope_logs:
            count = len(scope.spans if is_traces else scope.log_records)
            items += count
            repeated += count * (resource_bytes + scope.scope.ByteSize() + len(scope.schema_url))
    if items > MAX_ITEMS:
        raise TooLarge(f"The request has {items:,} spans or log records, and the limit is {MAX_ITEMS:,}.")
    if repeated > MAX_REPEATED_BYTES:
        raise TooLarge(
            f"The request's resources and scopes, counted once for each span, come to {repeated >> 20:,} MiB, "
            f"and the limit is {MAX_REPEATED_BYTES >> 20} MiB. Send smaller batches."
        )
