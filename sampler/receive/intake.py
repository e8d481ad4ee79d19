"""Stores requests for the HTTP and gRPC receivers, which acknowledge a request only once it is committed."""

import asyncio
import math
import time
from typing import NoReturn

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse as LogsResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse as TraceResponse

from judgecore.batching import Batcher
from judgecore.errors import DatabaseUnavailable
from judgecore.feedback import Feedback
from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.store.ingest.buffer_space import BufferSpace, BufferSpaceMeter
from judgecore.store.queues import inline_buffer, outbox
from sampler.feedback.recording import masked_feedback, record_feedback
from sampler.otlp.fragments import BAD_IDS, Split
from sampler.receive.auth import token_matches
from sampler.receive.limits import body_limit
from sampler.receive.refusal_reports import RefusalReporter
from sampler.receive.unpack import Unpacked, Upload, unpack
from sampler.side_processes import MIN_TASK_BYTES, SideProcesses, SideProcessFailed

RETRY_AFTER_SECONDS = 2
# A smaller request takes less time to decode than to hand to a thread.
_MIN_BYTES_FOR_THREAD = 16 * 2**10
_MAX_BYTES_IN_FLIGHT = 128 * 2**20
# OTLP exporters give up on a request after this long.
_STUCK_SECONDS = 10


class Overloaded(Exception):
    """Nothing of the request was stored, and the client should send it again."""


class Intake:
    def __init__(self, database: Database, settings: Settings, processes: SideProcesses) -> None:
        self.max_request_bytes = body_limit(settings.listen)
        self._database = database
        self._settings = settings
        self._processes = processes
        self._masker = keys.masker(database, settings)
        self._batcher = Batcher(self._commit, pause=0.01)
        self._meter = BufferSpaceMeter(database, settings)
        self._refusals = RefusalReporter(database)
        self._bytes_in_flight = 0
        self._in_flight_since: list[float] = []

    def is_authorized(self, authorization_header: str | None) -> bool:
        token = self._settings.listen.ingest_token
        return not token or token_matches(authorization_header, token)

    def can_accept(self) -> bool:
        """A flood from one service leaves this true, since a load balancer would otherwise cut off the others too."""
        oldest = min(list(self._in_flight_since), default=math.inf)
        is_stuck = time.monotonic() - oldest > _STUCK_SECONDS
        return not (is_stuck or self._refusals.is_failing or self._meter.room(time.time()).refusal())

    async def accept(self, upload: Upload) -> TraceResponse | LogsResponse:
        """Raises Overloaded, TooLarge, or ValueError for what cannot be read."""
        if self._bytes_in_flight > _MAX_BYTES_IN_FLIGHT:
            self._refuse("Requests arrive faster than they can be stored. Add a sampler.", is_failure=True)
        self._bytes_in_flight += upload.likely_size
        self._in_flight_since.append(since := time.monotonic())
        try:
            unpacked = await self._unpack(upload)
            no_room = await self._batcher.submit(unpacked)
        except (DatabaseUnavailable, SideProcessFailed) as error:
            self._refuse(str(error), is_failure=True)
        finally:
            self._bytes_in_flight -= upload.likely_size
            self._in_flight_since.remove(since)
        if no_room:
            self._refuse(no_room, is_failure=False)
        self._refusals.is_failing = False
        if rejected := unpacked.split.rejected:
            partly = ExportTracePartialSuccess(rejected_spans=rejected, error_message=BAD_IDS)
            return TraceResponse(partial_success=partly)
        return TraceResponse() if upload.signal == "traces" else LogsResponse()

    async def accept_feedback(self, feedback: Feedback) -> None:
        """Raises Overloaded. Feedback takes no room in the buffer, so it is accepted while that is full."""
        try:
            await self._batcher.submit(Unpacked(Split([], 0), None, [feedback]))
        except DatabaseUnavailable as error:
            self._refuse(str(error), is_failure=True)

    def _refuse(self, cause: str, is_failure: bool) -> NoReturn:
        self._refusals.report(cause, is_failure)
        raise Overloaded("tracejudge cannot store spans just now; `tracejudge doctor` says why") from None

    async def _unpack(self, upload: Upload) -> Unpacked:
        if upload.encoding == "identity" and upload.likely_size < _MIN_BYTES_FOR_THREAD:
            return unpack(upload, self._settings)
        if upload.likely_size < MIN_TASK_BYTES:
            return await asyncio.to_thread(unpack, upload, self._settings)
        return await asyncio.wrap_future(self._processes.submit(upload.likely_size, unpack, upload, self._settings))

    def _commit(self, batch: list[Unpacked]) -> list[str | None]:
        """Returns, for each request, why the buffer had no room for it, or None if it was stored."""
        space = self._meter.room(time.time())
        causes = [_refusal(space, unpacked) for unpacked in batch]
        if accepted := [unpacked for unpacked, cause in zip(batch, causes, strict=True) if not cause]:
            self._store(accepted)
        return causes

    def _store(self, batch: list[Unpacked]) -> None:
        fragments = [fragment for unpacked in batch for fragment in unpacked.split.fragments]
        feedback = masked_feedback((each for unpacked in batch for each in unpacked.feedback), self._masker)
        with self._database.write() as connection:
            now = time.time()
            buffer.add(connection, fragments, now, now + self._settings.sampling.quiet_seconds)
            record_feedback(connection, feedback, self._settings.sampling, now)
            if sinks := self._settings.inline_sinks:
                spans = [part for part in fragments if part.signal == "traces"]
                inline_buffer.add_spans(connection, spans, now + min(sink.inline_deadline_seconds for sink in sinks))
                logs = [outbox.OutboxItem(unpacked.logs_to_forward) for unpacked in batch if unpacked.logs_to_forward]
                outbox.add(connection, [outbox.queue_name("forward_logs", sink.name) for sink in sinks], logs, now)


def _refusal(space: BufferSpace, unpacked: Unpacked) -> str | None:
    """A request that names no service, such as an empty one, is refused while any service is."""
    if unpacked.feedback and not unpacked.split.fragments:
        return None
    return space.refusal({fragment.service for fragment in unpacked.split.fragments} or space.by_service)
