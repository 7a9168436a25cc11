"""A model version in memory: it validates and scores requests, and keeps the counters for its metrics."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from svmd.v1 import service_pb2 as pb
from svmd.wire.arrays import write_array
from svmd.wire.rows import read_record, read_rows
from svmd_solver.models import Prediction
from svmd_solver.pipeline import DriftMonitor, ParsedRows, Pipeline
from svmd_table import Record, Rows
from svmd_table.errors import InvalidInput, ReplyTooLarge

_MAX_MEMORY_PER_FILE_BYTE = 7  # The scorer keeps several copies of the model's arrays, in different layouts.
_OVERHEAD_BYTES = 100_000  # An allowance for a model's Python objects.
_MAX_VARINT_BYTES = 10  # Protobuf's longest integer. It also covers a string's tag and length.
_FLOAT_BYTES = 8


class ScoringRequest(NamedTuple):
    """A validated and preprocessed request, independent of its protocol."""

    X: Any  # The scorer's input.
    parsed_rows_per_request: list[ParsedRows]  # For the drift monitor. A micro-batch has several.
    needs_scores: bool
    pair_margins: bool  # Whether the scores are one per class pair instead of one per class.
    drift_counts: Counter[str] | None  # Of missing, unseen and out-of-range values. None for a matrix.
    encode_response: Callable[[Prediction], Any]


class LoadedModel:
    """A `Pipeline` that is served as version `number` of the model `name`."""

    def __init__(self, pipeline: Pipeline, file_bytes: int, name: str = "", number: int = 0) -> None:
        self.pipeline = pipeline
        self.name = name
        self.number = number
        self.memory_bytes = _MAX_MEMORY_PER_FILE_BYTE * file_bytes + _OVERHEAD_BYTES + pipeline.max_cache_bytes
        self.last_used_time = 0.0  # A `time.monotonic` value, for cache eviction.

        classes = pipeline.model.classes
        labels = classes.tolist()
        self.predicted_row_count = 0
        self.predicted_class_counts = np.zeros(len(labels), np.int64)
        self.drift_counts = Counter[str]()
        self.drift_monitor = DriftMonitor(pipeline.drift_detector) if pipeline.drift_detector else None
        if self.drift_monitor:
            self.memory_bytes += self.drift_monitor.max_bytes

        self._max_label_bytes = _MAX_VARINT_BYTES + max((len(str(label).encode()) for label in labels), default=0)
        self._has_text_labels = classes.dtype == object
        # Protobuf merges concatenated messages, so the fields that all responses share are serialized only once.
        prefix = pb.PredictResponse(name=name, version=number)
        write_array(prefix.classes, classes, raw=False)
        self._response_prefix = prefix.SerializeToString()
        if self._has_text_labels:
            prefix.labels.texts.extend(labels)
        self._raw_response_prefix = prefix.SerializeToString()

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "", number: int = 0) -> Self:
        """Create a loaded model from the contents of a model file."""
        return cls(Pipeline.from_bytes(data, title=f"{name}:{number}"), len(data), name, number)

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    def check_response_size(self, row_count: int, floats_per_row: int, max_response_bytes: int) -> None:
        """Raise ReplyTooLarge unless a label and `floats_per_row` floats for each row fit in `max_response_bytes`."""
        if row_count * (self._max_label_bytes + _FLOAT_BYTES * floats_per_row) > max_response_bytes:
            raise ReplyTooLarge(f"the response for {row_count:,} rows would exceed the message limit; send fewer rows")

    def prepare_request(
        self,
        rows: Rows | Record,
        max_response_bytes: int,
        scores: bool,
        probabilities: bool,
        decision_function_shape: str,  # Empty for the model's default.
        encode_response: Callable[[Prediction], Any],
    ) -> ScoringRequest:
        """Validate a request's options and rows, and compute its features."""
        pipeline = self.pipeline
        model = pipeline.model
        if probabilities and model.sigmoids is None:
            raise InvalidInput(f"{self.ref} has no probabilities; train a classifier with probability=True")
        if decision_function_shape and decision_function_shape not in ("ovr", model.options.multiclass):
            raise InvalidInput(
                f"decision_function_shape is {decision_function_shape!r:.40}; "
                'use "ovr", or "ovo" with a one-vs-one model'
            )
        pair_margins = scores and (decision_function_shape or model.options.decision_function_shape) == "ovo"
        floats_per_row = 0
        if scores:
            floats_per_row += len(model.intercepts) if pair_margins else len(model.classes)
        if probabilities:
            floats_per_row += len(model.classes)
        pipeline.check_rows(rows)
        self.check_response_size(rows.shape[0], floats_per_row, max_response_bytes)
        drift_counts = Counter[str]() if pipeline.encoder.takes_table else None
        parsed_rows = pipeline.parse_rows(rows, drift_counts)
        X = pipeline.compute_features(parsed_rows)
        # Positional arguments are faster than keywords, and this runs for every request.
        return ScoringRequest(X, [parsed_rows], scores, pair_margins, drift_counts, encode_response)

    def score(self, request: ScoringRequest, check_cancelled: Callable[[], object] | None = None) -> Prediction:
        """Score a request's rows, and record them in the metrics and the drift monitor."""
        prediction = self.pipeline.scorer.predict(
            request.X, scores=request.needs_scores, pair_margins=request.pair_margins, check=check_cancelled
        )
        self.predicted_row_count += len(prediction.y_pred)
        if len(self.predicted_class_counts):
            self.predicted_class_counts += np.bincount(prediction.y_pred, minlength=len(self.predicted_class_counts))
        if request.drift_counts:
            self.drift_counts.update(request.drift_counts)
        if self.drift_monitor:
            self.drift_monitor.record(request.parsed_rows_per_request, prediction)
        return prediction

    def decode_request(self, message: pb.PredictRequest, max_response_bytes: int) -> ScoringRequest:
        """Decode the request of a Predict RPC. Its `encode_response` returns a serialized PredictResponse."""

        def encode_response(prediction: Prediction) -> bytes:
            response = pb.PredictResponse()
            raw = message.raw
            if raw and self._has_text_labels:
                labels = prediction.y_pred.astype(np.int32)  # Indices into the texts in the response prefix.
            else:
                labels = self.pipeline.model.decode_labels(prediction.y_pred)
            write_array(response.labels, labels, raw)
            if prediction.scores is not None:
                write_array(response.scores, prediction.scores, raw)
            if prediction.probabilities is not None and message.probabilities:
                write_array(response.probabilities, prediction.probabilities, raw)
            if request.drift_counts and request.drift_counts.total():
                response.drift.CopyFrom(pb.Drift(**request.drift_counts))
            return (self._raw_response_prefix if raw else self._response_prefix) + response.SerializeToString()

        record = read_record(message.rows) if self.pipeline.encoder.takes_table else None
        request = self.prepare_request(
            record or read_rows(message.rows),
            max_response_bytes,
            message.scores,
            message.probabilities,
            message.decision_function_shape,
            encode_response,
        )
        return request
