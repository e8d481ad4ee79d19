"""Sinks whose payloads are verdicts: one module for each form that a verdict can take in a backend."""

from exporters.sink import Sink
from exporters.verdict_sinks.otlp import EventSink, SpanSink
from judgecore.settings.export import ExportSink


def verdict_sink(settings: ExportSink) -> Sink:
    match settings.type:
        case "otlp":
            return SpanSink(settings)
        case "otlp_logs":
            return EventSink(settings)
    raise NotImplementedError
