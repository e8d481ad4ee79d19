"""What the HTTP and gRPC receivers share: a request is acknowledged only once it is committed."""

import asyncio
import logging
import shutil
import time
from concurrent.futures.process import BrokenProcessPool

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse as LogsResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse as TraceResponse
from sqlalchemy import Connection

from judgecore.batching import Batcher
from judgecore.errors import DatabaseUnavailable
from judgecore.logs import Occasionally
from judgecore.settings import Settings
from judgecore.store import buffer, holds, outbox
from judgecore.store.database import Database
from sampler.fragments import BAD_IDS
from sampler.receive.guard import token_matches
from sampler.receive.limits import body_limit
from sampler.receive.unpack import Unpacked, Upload, unpack
from sampler.side_processes import WORTH_HANDING_OVER_BYTES, SideProcesses

log = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 2
# Under this, reading a request takes less time than handing it to a thread.
_WORTH_A_THREAD_BYTES = 16 * 2**10
_MOST_BYTES_IN_HAND = 128 * 2**20
# Deleting from SQLite needs room too, so a disk must never be filled to the last byte.
_DISK_RESERVE_BYTES = 256 * 2**20


class Overloaded(Exception):
    """Nothing of the request was stored, and the client should send it again."""


class Intake:
    def __init__(self, database: Database, settings: Settings, processes: SideProcesses) -> None:
        self.max_request_bytes = body_limit(settings.listen)
        self._database = database
        self._settings = settings
        self._processes = processes
        self._batcher = Batcher(self._commit, pause=0.01)
        self._complaint = Occasionally(log)
        self._bytes_in_hand = 0
        self._full: str | None = None
        self._measured_at = 0.0

    def admits(self, authorization_header: str | None) -> bool:
        token = self._settings.listen.ingest_token
        return not token or token_matches(authorization_header, token)

    async def accept(self, upload: Upload) -> TraceResponse | LogsResponse:
        """Raises Overloaded, TooLarge, or ValueError for what cannot be read."""
        if self._bytes_in_hand > _MOST_BYTES_IN_HAND:
            raise Overloaded("too many requests are waiting to be stored")
        self._bytes_in_hand += upload.likely_size
        try:
            if upload.encoding == "identity" and upload.likely_size < _WORTH_A_THREAD_BYTES:
                unpacked = unpack(upload, self._settings)
            elif upload.likely_size < WORTH_HANDING_OVER_BYTES:
                unpacked = await asyncio.to_thread(unpack, upload, self._settings)
            else:
                unpacked = await asyncio.wrap_future(self._processes.submit(unpack, upload, self._settings))
            await self._batcher.submit(unpacked)
        except (DatabaseUnavailable, BrokenProcessPool) as error:
            self._complaint.warning(f"Asking clients to send their spans again. {error}")
            raise Overloaded("tracejudge cannot store spans just now; its log says why") from None
        finally:
            self._bytes_in_hand -= upload.likely_size
        if rejected := unpacked.split.rejected:
            return TraceResponse(
                partial_success=ExportTracePartialSuccess(rejected_spans=rejected, error_message=BAD_IDS)
            )
        return TraceResponse() if upload.signal == "traces" else LogsResponse()

    def _commit(self, batch: list[Unpacked]) -> list[None]:
        fragments = [fragment for unpacked in batch for fragment in unpacked.split.fragments]
        with self._database.write() as connection:
            now = time.time()
            self._refuse_when_full(connection, now)
            buffer.add(connection, fragments, now, now + self._settings.sampling.quiet_seconds)
            if sinks := self._settings.inline_sinks:
                spans = [part for part in fragments if part.signal == "traces"]
                holds.add_spans(connection, spans, now + min(sink.inline_deadline_seconds for sink in sinks))
                logs = [outbox.Item(unpacked.logs_to_forward) for unpacked in batch if unpacked.logs_to_forward]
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
