"""Sinks whose payloads are verdicts: one module for each form that a verdict can take in a backend."""

from exporters.sink import Sink
from exporters.verdict_sinks.langfuse import LangfuseScores
from exporters.verdict_sinks.mlflow import MlflowAssessments
from exporters.verdict_sinks.otlp import VerdictEvents, VerdictSpans
from exporters.verdict_sinks.phoenix import PhoenixAnnotations
from judgecore.settings.export import ExportSink


def verdict_sink(settings: ExportSink) -> Sink:
    match settings.type:
        case "otlp":
            return VerdictSpans(settings)
        case "otlp_logs":
            return VerdictEvents(settings)
        case "phoenix":
            return PhoenixAnnotations(settings)
        case "langfuse":
            return LangfuseScores(settings)
        case "mlflow":
            return MlflowAssessments(settings)
