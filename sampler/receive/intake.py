"""What the HTTP and gRPC receivers share: a request is acknowledged only once it is committed."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from typing import NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse as LogsResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse as TraceResponse
from sqlalchemy import Connection

from judgecore.batching import Batcher
from judgecore.errors import DatabaseUnavailable
from judgecore.logs import Occasionally
from judgecore.settings import Settings
from judgecore.store import buffer, holds, outbox
from judgecore.store.database import Database
from sampler.fragments import BAD_IDS, Split, split
from sampler.otlp import LogsRequest, Request
from sampler.receive.guard import token_matches
from sampler.receive.limits import refuse_oversized

log = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 2
_MOST_BYTES_IN_HAND = 128 * 2**20
# Deleting from SQLite needs room too, so a disk must never be filled to the last byte.
_DISK_RESERVE_BYTES = 256 * 2**20


class Overloaded(Exception):
    """Nothing of the request was stored, and the client should send it again."""


class _Accepted(NamedTuple):
    split: Split
    logs_to_forward: bytes | None


class Intake:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.max_request_bytes = settings.listen.max_request_mb * 2**20
        self._database = database
        self._settings = settings
        self._batcher = Batcher(self._commit)
        self._complaint = Occasionally(log)
        self._bytes_in_hand = 0
        self._full: str | None = None
        self._measured_at = 0.0

    def admits(self, authorization_header: str | None) -> bool:
        token = self._settings.listen.ingest_token
        return not token or token_matches(authorization_header, token)

    async def accept(self, decode: Callable[[], Request], size: int) -> TraceResponse | LogsResponse:
        """Raises Overloaded, TooLarge, or whatever `decode` raises."""
        if self._bytes_in_hand > _MOST_BYTES_IN_HAND:
            raise Overloaded("too many requests are waiting to be stored")
        self._bytes_in_hand += size
        try:
            accepted, response = await asyncio.to_thread(self._prepare, decode)
            await self._batcher.submit(accepted)
        except DatabaseUnavailable as error:
            self._complaint.warning(f"Asking clients to send their spans again. {error}")
            raise Overloaded("tracejudge cannot store spans just now; its log says why") from None
        finally:
            self._bytes_in_hand -= size
        return response

    def _prepare(self, decode: Callable[[], Request]) -> tuple[_Accepted, TraceResponse | LogsResponse]:
        request = decode()
        refuse_oversized(request)
        parts = split(request, self._settings)
        if isinstance(request, LogsRequest):
            forwarded = request.SerializeToString() if self._settings.inline_sinks else None
            return _Accepted(parts, forwarded), LogsResponse()
        response = TraceResponse()
        if parts.rejected:
            response.partial_success.rejected_spans = parts.rejected
            response.partial_success.error_message = BAD_IDS
        return _Accepted(parts, None), response

    def _commit(self, batch: list[_Accepted]) -> list[None]:
        fragments = [fragment for accepted in batch for fragment in accepted.split.fragments]
        with self._database.write() as connection:
            now = time.time()
            self._refuse_when_full(connection, now)
            buffer.add(connection, fragments, now, now + self._settings.sampling.quiet_seconds)
            if sinks := self._settings.inline_sinks:
                spans = [holds.Held(part.trace_id, "spans", part.body) for part in fragments if part.signal == "traces"]
                holds.add(connection, spans, now + min(sink.inline_deadline_seconds for sink in sinks))
                logs = [outbox.Item(accepted.logs_to_forward) for accepted in batch if accepted.logs_to_forward]
                outbox.add(connection, [outbox.queue_name("forward_logs", sink.name) for sink in sinks], logs, now)
        return [None] * len(batch)

    def _refuse_when_full(self, connection: Connection, now: float) -> None:
        if abs(now - self._measured_at) > 1:
            self._measured_at, self._full = now, None
            if buffer.size(connection) > self._settings.listen.max_buffer_mb * 2**20:
                self._full = "The buffer of undecided traces is at `listen.max_buffer_mb`."
            elif self._database.file and shutil.disk_usage(self._database.file).free < _DISK_RESERVE_BYTES:
                self._full = f"The disk that holds {self._database.file} is nearly full."
        if self._full:
            raise DatabaseUnavailable(self._full)
