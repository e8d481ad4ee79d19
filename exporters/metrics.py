"""Encodes metrics in Prometheus's text format and in OTLP, under the same names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from judgecore.attributes import write_attributes
from judgecore.trace import OWN_SCOPE


class Metric(NamedTuple):
    """A counter if the name ends in `_total`, else a gauge. `values` is keyed by tuples that match `labels`."""

    name: str
    description: str
    labels: tuple[str, ...]
    values: Mapping[Any, float]

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


class _Collected(NamedTuple):
    metrics: Sequence[Metric]

    def collect(self) -> Iterable[CounterMetricFamily | GaugeMetricFamily]:
        for metric in self.metrics:
            kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
            family = kind(metric.name, metric.description, labels=metric.labels)
            for labels, value in metric.values.items():
                family.add_metric(labels, value)
            yield family


def prometheus_text(metrics: Sequence[Metric]) -> bytes:
    return generate_latest(_Collected(metrics))


def otlp_request(metrics: Sequence[Metric], counting_since: float, now: float) -> bytes:
    """The resource names no process, so that the series are the same whichever one sends them."""
    request = ExportMetricsServiceRequest()
    by_resource = request.resource_metrics.add()
    write_attributes(by_resource.resource.attributes, {"service.name": "tracejudge"})
    by_scope = by_resource.scope_metrics.add(scope={"name": OWN_SCOPE})
    for metric in filter(lambda metric: metric.values, metrics):
        message = by_scope.metrics.add(name=metric.name, description=metric.description)
        if metric.is_counter:
            message.sum.is_monotonic = True
            message.sum.aggregation_temporality = AGGREGATION_TEMPORALITY_CUMULATIVE
        points = (message.sum if metric.is_counter else message.gauge).data_points
        for labels, value in metric.values.items():
            point = points.add(as_double=value, time_unix_nano=int(now * 1e9))
            point.start_time_unix_nano = int(counting_since * 1e9) if metric.is_counter else 0
            write_attributes(point.attributes, dict(zip(metric.labels, labels, strict=True)))
    return request.SerializeToString()
