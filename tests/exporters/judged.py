"""An application's trace and verdicts on it."""

import random
import time
from dataclasses import replace

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from exporters.otlp.transport import OtlpTransport
from exporters.verdict_sinks import verdict_sink
from judgecore.attributes import write_attributes
from judgecore.settings import Settings
from judgecore.trace import JudgedSpan
from judgecore.verdict import Escalation, Judgment, Verdict
from tests.support.conversation_verdicts import as_conversation

REASONING = "The agent says the refund was issued, but issue_refund returned an error and was not called again."
CHEAP = Judgment("cheap", "simulated-cheap", "pass", 1.0, True, "It confirms the refund.", 0.55, cost_usd=0.25)
STRONG = Judgment("strong", "simulated-strong", "fail", 0.0, False, REASONING, 0.93, cost_usd=0.5)
FAILED = Judgment("cheap", "simulated-cheap", error="refusal: the judge declined")
_ids = random.Random(6)


def escalated(**changes):
    """A failing verdict on a new trace, which ran for 2.5 s a minute ago."""
    start_ns = (int(time.time()) - 60) * 10**9 + 123_456_789
    resource = {"service.name": "support-agent", "openinference.project.name": "support"}
    span = JudgedSpan(_ids.randbytes(8).hex(), start_ns, start_ns + 2_500_000_400, resource, "resp-1")
    traced_at = start_ns / 1e9
    identity = (_ids.randbytes(16).hex(), span, "task_success", "1", "judges")
    verdict = Verdict(*identity, traced_at, traced_at + 30, "success", 0.1, CHEAP, Escalation.LOW_CONFIDENCE, STRONG)
    return replace(verdict, **changes)


def plain(judgment=CHEAP, **changes):
    return escalated(first=judgment, escalation=None, strong=None, **changes)


def revisions(name):
    """The three turns of a conversation, and its verdicts after two of them and after all three."""
    turns = [plain(), plain(), plain(replace(STRONG, failing_turn=3))]
    ids = [turn.trace_id for turn in turns]
    return turns, [as_conversation(turns[revision], name, revision, ids[:revision]) for revision in (1, 2)]


def sink_settings(entry):
    return Settings(export=[entry]).export[0]


def send(entry, *verdicts):
    return verdict_sink(sink_settings(entry)).send([orjson.dumps(verdict) for verdict in verdicts])


def send_trace_of(entry, verdict, session=None):
    """Sends the application's own span, as its exporter would."""
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add()
    write_attributes(by_resource.resource.attributes, verdict.span.resource)
    span = by_resource.scope_spans.add().spans.add(
        trace_id=bytes.fromhex(verdict.trace_id),
        span_id=bytes.fromhex(verdict.span.span_id),
        name="support agent",
        start_time_unix_nano=verdict.span.start_ns,
        end_time_unix_nano=verdict.span.end_ns,
        status={"code": "STATUS_CODE_OK"},
    )
    attributes = {
        "openinference.span.kind": "AGENT",
        "input.value": "Please refund order 1042.",
        "output.value": "Done: your refund is on its way.",
        "session.id": session,
    }
    write_attributes(span.attributes, attributes)
    OtlpTransport(sink_settings(entry)).send("traces", request.SerializeToString())
