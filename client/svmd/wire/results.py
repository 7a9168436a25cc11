"""Conversion between messages and the dataclasses of `svmd_results`."""

from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.timestamp_pb2 import Timestamp

from svmd.v1 import job_pb2, model_pb2, service_pb2
from svmd.wire.arrays import read_array, write_array
from svmd.wire.options import read_options
from svmd_results import (
    AliasMove,
    DriftReport,
    Evaluation,
    Feature,
    JobStatus,
    Model,
    ModelInfo,
    PrecisionRecallCurve,
    SearchPoint,
    SearchReport,
    Version,
)
from svmd_table import as_labels
from svmd_table.errors import InvalidInput

_JOB_STATES = ("queued", "running", "succeeded", "failed", "cancelled")  # In the order of the JobState enum, from 1.
_TRAINING_SUMMARY_FIELDS = ("rows", "train_seconds", "hints", "metric", "score", "baseline")
_MAX_SUMMARY_TEXT_BYTES = 100_000  # Like the limits on tags, this bounds the size of a page of versions.


def _create_result[Result](result_type: type[Result], message: Any, **converted: Any) -> Result:
    """Create a dataclass from the values in `converted`, and copy its other fields from `message` by name."""
    names = (field.name for field in fields(result_type))  # type: ignore[arg-type]
    return result_type(**{name: converted[name] if name in converted else getattr(message, name) for name in names})


def _read_optional_fields(message: Any, *names: str) -> dict[str, Any]:
    """Return the named fields, with None for those that are unset."""
    return {name: getattr(message, name) if message.HasField(name) else None for name in names}


def _read_timestamp(timestamp: Timestamp) -> datetime | None:
    return timestamp.ToDatetime(UTC) if timestamp.seconds else None


def _read_positive_class(message: model_pb2.Version | service_pb2.EvaluateResponse) -> Any:
    return next(iter(read_array(message.positive, "positive").tolist()), None)


def write_positive_class(message: Any, label: Any) -> None:
    """Set the `positive` field of a message, unless `label` is None."""
    if label is not None:
        write_array(message.positive, as_labels([label], "positive"), raw=False)


def write_search_report(message: model_pb2.SearchReport, report: SearchReport) -> None:
    points = [
        model_pb2.SearchPoint(options=point.options, score=point.score, fold_scores=point.fold_scores, note=point.note)
        for point in report.points
    ]
    converted: dict[str, Any] = {
        "points": points,
        "best": report.points.index(report.best),
        "points_metric": "" if report.points_metric == report.metric else report.points_metric,
    }
    message.CopyFrom(model_pb2.SearchReport(**(vars(report) | converted)))


def read_search_report(message: model_pb2.SearchReport) -> SearchReport:
    points = [
        SearchPoint(
            options=MessageToDict(point.options),
            score=point.score if point.HasField("score") else None,
            fold_scores=point.fold_scores[:],
            note=point.note,
        )
        for point in message.points
    ]
    return _create_result(
        SearchReport,
        message,
        points=points,
        best=points[message.best],
        score=message.score if message.HasField("score") else points[message.best].score,
        points_metric=message.points_metric or message.metric,
        **_read_optional_fields(message, "precision", "recall"),
    )


def _read_feature(message: model_pb2.Feature, classes: list[Any]) -> Feature:
    word_lists = [entry.words[:] for entry in message.strongest_words]
    strongest_words = dict(zip(classes or ["lower", "higher"], word_lists, strict=False))
    return _create_result(Feature, message, strongest_words=strongest_words, **_read_optional_fields(message, "fill"))


def read_version(message: model_pb2.Version) -> Version:
    search = read_search_report(message.search) if message.HasField("search") else None
    scores = _read_optional_fields(message, "score", "baseline")
    if search and scores["score"] is None:  # Some stored versions have their score only in the search report.
        scores = {"metric": search.metric, "score": search.score, "baseline": search.baseline}
    classes = read_array(message.classes, "classes").tolist()
    return _create_result(
        Version,
        message,
        classes=classes,
        options=read_options(message.options),
        features=[_read_feature(feature, classes) for feature in message.features],
        create_time=_read_timestamp(message.create_time),
        tags=dict(message.tags),
        hints=message.hints[:],
        search=search,
        aliases=message.aliases[:],
        format=message.format or 1,
        chosen=message.chosen[:],
        positive=_read_positive_class(message),
        **_read_optional_fields(message, "threshold"),
        **scores,
    )


def write_training_summary(message: model_pb2.Version, info: ModelInfo) -> None:
    """Write the results of training that a model file does not hold."""
    message.MergeFrom(model_pb2.Version(**{name: getattr(info, name) for name in _TRAINING_SUMMARY_FIELDS}))
    if info.search:
        write_search_report(message.search, info.search)
    if info.positive is not None:
        message.ClearField("positive")
        write_positive_class(message, info.positive)


def merge_training_summary(version: model_pb2.Version, summary: model_pb2.Version) -> None:
    """Validate a client's training summary, and add it to the description of an imported model file."""
    try:
        info = read_version(summary)
    except IndexError, ValueError:
        raise InvalidInput("training_summary.search must have finite options, and a best that indexes points") from None
    if (info.search and info.search.score is None) or (info.score is None) != (info.baseline is None):
        raise InvalidInput("training_summary must have both score and baseline or neither, and a search needs a score")
    if model_pb2.Version(hints=info.hints, metric=info.metric).ByteSize() > _MAX_SUMMARY_TEXT_BYTES:
        raise InvalidInput(f"training_summary.hints and metric together exceed {_MAX_SUMMARY_TEXT_BYTES:,} bytes")
    if info.positive not in (None, *read_array(version.classes, "classes").tolist()):
        raise InvalidInput(f"training_summary.positive is {info.positive!r:.80}, which is not a class of the model")
    if version.HasField("positive"):  # The model file's own positive class takes precedence.
        info = replace(info, positive=None)
    write_training_summary(version, info)


def read_model(message: model_pb2.Model) -> Model:
    return _create_result(Model, message, aliases=dict(message.aliases))


def read_alias_move(message: model_pb2.AliasMove) -> AliasMove:
    return _create_result(
        AliasMove,
        message,
        previous=message.previous or None,
        version=message.version or None,
        create_time=_read_timestamp(message.create_time),
        holdout=None,
    )


def read_job_status(message: job_pb2.Job) -> JobStatus:
    return _create_result(
        JobStatus,
        message,
        state=_JOB_STATES[message.state - 1],
        create_time=_read_timestamp(message.create_time),
        finish_time=_read_timestamp(message.finish_time),
        version=message.version.version or None,
        **{name: getattr(message.progress, name) for name in ("stage", "done", "total", "kkt_gap")},
    )


def read_drift_report(response: service_pb2.CheckDriftResponse | service_pb2.EvaluateResponse) -> DriftReport:
    return DriftReport(
        name=response.name,
        version=response.version,
        rows=response.drift.rows,
        shift=dict(zip(response.drift.columns, response.drift.shift, strict=True)),
        shifted=response.drift.shifted[:],
        score_shift=response.drift.score_shift,
    )


def read_evaluation(response: service_pb2.EvaluateResponse) -> Evaluation:
    classes = read_array(response.classes, "classes").tolist()
    curve = None
    if response.HasField("curve"):
        curve = PrecisionRecallCurve(
            thresholds=np.array(response.curve.thresholds),
            precision=np.array(response.curve.precision),
            recall=np.array(response.curve.recall),
        )
    return _create_result(
        Evaluation,
        response,
        metrics=dict(sorted(response.metrics.items())),
        classes=classes,
        precision=response.precision[:],
        recall=response.recall[:],
        confusion=np.reshape(response.confusion[:], (len(classes), len(classes))),
        baselines=dict(sorted(response.baselines.items())),
        positive=_read_positive_class(response),
        curve=curve,
        drift=read_drift_report(response) if response.HasField("drift") else None,
    )
