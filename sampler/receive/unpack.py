"""Decompresses, decodes and splits a request. This may run in a side process, so its values must be picklable."""

import gzip
import io
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from judgecore.compression import zstd
from judgecore.feedback import Feedback
from judgecore.fragment import BufferedSignal
from judgecore.settings import Settings
from sampler.feedback.telemetry import feedback_in
from sampler.otlp import from_json, from_protobuf
from sampler.otlp.fragments import Split, split
from sampler.otlp.records import LogsRequest, OtlpRequest, TraceRequest
from sampler.receive.limits import TooLarge, body_limit, body_too_large, refuse_oversized

DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, _limit: body,
    "gzip": lambda body, limit: gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit),
    "zstd": lambda body, limit: zstd.ZstdFile(io.BytesIO(body)).read(limit),
}


class Upload(NamedTuple):
    signal: BufferedSignal
    body: bytes
    encoding: str = "identity"
    is_json: bool = False

    @property
    def likely_size(self) -> int:
        return len(self.body) * (1 if self.encoding == "identity" else 10)


class Unpacked(NamedTuple):
    split: Split
    logs_to_forward: bytes | None
    feedback: Sequence[Feedback]


def unpack(upload: Upload, settings: Settings) -> Unpacked:
    """Raises TooLarge, or ValueError for what cannot be read."""
    request = _decode(upload, settings)
    refuse_oversized(request)
    is_forwarded = upload.signal == "logs" and settings.inline_sinks
    parts = split(request, settings)
    feedback = feedback_in(request, parts.fragments, settings.reading)
    return Unpacked(parts, request.SerializeToString() if is_forwarded else None, feedback)


def _decode(upload: Upload, settings: Settings) -> OtlpRequest:
    limit = body_limit(settings.listen)
    try:
        plain = DECOMPRESSORS[upload.encoding](upload.body, limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise ValueError(f"not valid {upload.encoding}: {error}") from None
    if len(plain) > limit:
        raise TooLarge(body_too_large(limit))
    if plain and upload.is_json:
        document = from_json.parse(plain)
        return from_json.trace_request(document) if upload.signal == "traces" else from_json.logs_request(document)
    if upload.signal == "traces":
        return from_protobuf.decode(TraceRequest, plain)
    return from_protobuf.decode(LogsRequest, plain)
