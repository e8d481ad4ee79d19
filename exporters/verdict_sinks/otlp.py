"""Exports a verdict as a child of the span that it judges, or as the standard log event about that span."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from exporters.attributes import EVENT_NAME, event_attributes, span_attributes, summary
from exporters.otlp.transport import OtlpSignalSink
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.attributes import write_attributes
from judgecore.trace import OWN_SCOPE, JudgedSpan
from judgecore.verdict import Verdict

_MICROSECOND = 1000
_SAMPLED = 1


class VerdictSpans(OtlpSignalSink):
    """The span has the judged span's resource, so that whatever routed the trace routes its verdict.

    It is internal and never has an error status, so the application's request and error rates leave it out.
    """

    batch_size = 256
    signal = "traces"

    def send(self, payloads: Sequence[bytes]) -> None:
        request = ExportTraceServiceRequest()
        for verdicts in _by_resource(payloads):
            by_resource = request.resource_spans.add()
            write_attributes(by_resource.resource.attributes, verdicts[0].span.resource)
            spans = by_resource.scope_spans.add(scope={"name": OWN_SCOPE}).spans
            for verdict in verdicts:
                start_ns, end_ns = _last_moment(verdict.span)
                span = spans.add(
                    trace_id=bytes.fromhex(verdict.trace_id),
                    span_id=bytes.fromhex(verdict.id),
                    parent_span_id=bytes.fromhex(verdict.span.span_id),
                    name=f"evaluate {verdict.rubric}",
                    kind=Span.SPAN_KIND_INTERNAL,
                    flags=_SAMPLED,
                    start_time_unix_nano=start_ns,
                    end_time_unix_nano=end_ns,
                )
                write_attributes(span.attributes, span_attributes(verdict))
        self._transport.send(self.signal, request.SerializeToString())


class VerdictEvents(OtlpSignalSink):
    batch_size = 256
    signal = "logs"

    def send(self, payloads: Sequence[bytes]) -> None:
        request = ExportLogsServiceRequest()
        for verdicts in _by_resource(payloads):
            by_resource = request.resource_logs.add()
            write_attributes(by_resource.resource.attributes, verdicts[0].span.resource)
            records = by_resource.scope_logs.add(scope={"name": OWN_SCOPE}).log_records
            for verdict in verdicts:
                # The record carries the verdict's time, so that a repeated delivery is identical.
                judged_ns = int(verdict.judged_at * 1e9)
                record = records.add(
                    event_name=EVENT_NAME,
                    trace_id=bytes.fromhex(verdict.trace_id),
                    span_id=bytes.fromhex(verdict.span.span_id),
                    flags=_SAMPLED,
                    time_unix_nano=judged_ns,
                    observed_time_unix_nano=judged_ns,
                    severity_number=SEVERITY_NUMBER_INFO,
                    body={"string_value": summary(verdict)},
                )
                write_attributes(record.attributes, event_attributes(verdict))
        self._transport.send(self.signal, request.SerializeToString())


def _by_resource(payloads: Sequence[bytes]) -> Iterable[list[Verdict]]:
    groups = defaultdict(list)
    for verdict in read_verdicts(payloads):
        groups[repr(verdict.span.resource)].append(verdict)
    return groups.values()


def _last_moment(parent: JudgedSpan) -> tuple[int, int]:
    """Returns a microsecond just inside the parent's end, which leaves its self time and critical path intact."""
    start_ns = max(parent.end_ns - 2 * _MICROSECOND, parent.start_ns)
    return start_ns, max(parent.end_ns - _MICROSECOND, start_ns)
