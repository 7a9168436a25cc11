"""The Prometheus endpoint, and the metrics of each loaded model version."""

import heapq
from collections.abc import Iterator

import prometheus_client
import structlog
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from svmd_server.serving import LoadedModel, ModelResolver
from svmd_server.settings import Settings, get_bind_host
from svmd_table.errors import Conflict

log = structlog.get_logger()
_LABELS = ["model", "version"]
# Together, these limit a scrape to about 15,000 series. The most recently used versions are reported.
_MAX_VERSIONS = 200
_MAX_CLASSES = 50
_MAX_DRIFT_VERSIONS = 50
_MAX_DRIFT_COLUMNS = 50


def _collect_prediction_counts(models: list[LoadedModel]) -> list[Metric]:
    rows = CounterMetricFamily("svmd_predicted_rows", "Predicted rows.", labels=_LABELS)
    classes = CounterMetricFamily(
        "svmd_predicted_classes", "Predicted rows, by index in the sorted classes.", labels=[*_LABELS, "class"]
    )
    drift = CounterMetricFamily(
        "svmd_drift_values", "Missing, unseen and out-of-range input values.", labels=[*_LABELS, "kind"]
    )
    for model in models:
        label_values = [model.name, str(model.number)]
        rows.add_metric(label_values, model.predicted_row_count)
        for class_index, count in enumerate(model.predicted_class_counts[:_MAX_CLASSES].tolist()):
            classes.add_metric([*label_values, str(class_index)], count)
        if len(model.predicted_class_counts) > _MAX_CLASSES:
            classes.add_metric([*label_values, "other"], int(model.predicted_class_counts[_MAX_CLASSES:].sum()))
        for kind, count in list(model.drift_counts.items()):
            drift.add_metric([*label_values, kind], count)
    return [rows, classes, drift]


def _collect_recent_drift(models: list[LoadedModel]) -> list[Metric]:
    """Return the drift of recent traffic. For a model with many columns, only the largest shifts are included."""
    column_labels = [*_LABELS, "column"]
    shift = GaugeMetricFamily("svmd_column_shift", "Distance of recent rows from training rows.", labels=column_labels)
    shifted = GaugeMetricFamily("svmd_column_shifted", "1 if the column's shift is significant.", labels=column_labels)
    score_shift = GaugeMetricFamily("svmd_score_shift", "Shift of the scores, relative to their range.", labels=_LABELS)
    for model in models:
        if model.drift_monitor and (report := model.drift_monitor.compute_report()):
            label_values = [model.name, str(model.number)]
            score_shift.add_metric(label_values, report.score_shift)
            for column in heapq.nlargest(_MAX_DRIFT_COLUMNS, report.shift, key=report.shift.__getitem__):
                shift.add_metric([*label_values, column], report.shift[column])
                shifted.add_metric([*label_values, column], column in report.shifted)
    return [shift, shifted, score_shift]


class _LoadedModelCollector(Collector):
    """Reads each loaded version's counters at scrape time, so that its series disappear when it is evicted."""

    def __init__(self, resolver: ModelResolver) -> None:
        self._resolver = resolver

    def collect(self) -> Iterator[Metric]:
        models = list(self._resolver.cache.models.values())
        models.sort(key=lambda model: -model.last_used_time)
        cache_bytes = sum(model.memory_bytes for model in models)
        yield GaugeMetricFamily("svmd_cache_versions", "Model versions in the cache.", len(models))
        yield GaugeMetricFamily("svmd_cache_bytes", "Estimated memory of the cached model versions.", cache_bytes)
        yield from _collect_prediction_counts(models[:_MAX_VERSIONS])
        models_with_traffic = [model for model in models if model.drift_monitor and model.predicted_row_count]
        yield from _collect_recent_drift(models_with_traffic[:_MAX_DRIFT_VERSIONS])


def start_metrics_endpoint(settings: Settings, resolver: ModelResolver, rank: int) -> None:
    """Serve metrics on `metrics_port + rank`. A port in use is an error only if `metrics_port` was set explicitly."""
    prometheus_client.REGISTRY.register(_LoadedModelCollector(resolver))
    port = settings.metrics_port + rank
    try:
        prometheus_client.start_http_server(port, get_bind_host(settings.metrics_host))
    except OSError as error:
        message = f"metrics port {port}: {error.strerror}; set another port with --metrics-port"
        if "metrics_port" in settings.model_fields_set:
            raise Conflict(message) from None
        log.warning(message)
