"""Drift detection: compares the distribution of new rows with that of a model's training rows.

Each column contributes one or more monitored features: its value, its category, its text length, or a sample of its
vector's coordinates. The last monitored feature is the model's score. The model file stores a histogram of each.

A feature's shift is the Kolmogorov-Smirnov distance between its two histograms, or the largest difference in one
bin's fraction of the rows if that is greater. The score's shift is the earth mover's distance instead. Its training
histogram may come from the cross-validation models, and the Kolmogorov-Smirnov distance would be large for a cluster
of scores that differs only slightly between those and the final model.
"""

import math
import threading
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from svmd_results import DriftReport
from svmd_solver.models import Prediction
from svmd_solver.preprocessing import (
    HISTOGRAM_BIN_COUNT,
    HISTOGRAM_EDGE_COUNT,
    EncodedBatch,
    Preprocessor,
    TrainingSummary,
)
from svmd_solver.runtime import Matrix, nogil
from svmd_table import Array

# The result of `Pipeline.parse_rows`: a table's parsed columns, or an unscaled matrix.
ParsedRows = EncodedBatch | Matrix

_MAX_MONITORED_WIDTH = 2048  # For a wider matrix, only the score is monitored.
_MAX_MONITORED_COORDINATES = 16  # Per vector column.
_FALSE_POSITIVE_RATE = 0.005  # The probability that any column of an unshifted batch is flagged.
# A real batch comes from one day or one source, so it differs slightly from the training data however large it is.
# The sampling variance of this many rows is added to allow for that, which makes the smallest flagged shift about 0.1.
_EFFECTIVE_SOURCE_ROWS = 500
_MIN_CATEGORY_ROWS = 10  # Rarer categories share a bin with unseen ones, which every new batch may contain.
_UNUSED_EDGE = -2  # Equals no category index.
_MAX_EXTRACTED_VALUES = 1 << 23  # Per batch. It bounds the memory, since sparse rows are densified.

_WINDOW_ROWS = 1000  # `DriftMonitor` reports on the current window and the previous one.
_MAX_BUFFERED_ROWS = 64  # Small requests are buffered and counted together, which amortizes the cost.
_MAX_BUFFERED_BYTES = 128 << 10
_MAX_SAMPLED_ROWS = 256  # A larger request is subsampled to this many rows,
_MAX_SAMPLED_VALUES = 1 << 14  # or to fewer if the rows are wide.
_OBJECT_BYTES = 200  # The header of an array or a list.
_INDEX_BYTES = 8
_HISTOGRAM_COPIES = 4  # Two windows, the detector's training counts, and its edges and names.


@nogil
def _update_histograms(values: Array, edges: Array, is_categorical: Array, counts: Array) -> None:
    """Add `values`, of shape (n_features, n_rows), to `counts`, of shape (n_features, HISTOGRAM_BIN_COUNT)."""
    for feature in range(len(values)):
        for value in values[feature]:
            lower_edge_count = 0
            equal_edge_count = 0
            for edge in range(HISTOGRAM_EDGE_COUNT):
                lower_edge_count += edges[feature, edge] < value
                equal_edge_count += edges[feature, edge] == value
            is_missing_or_rare = np.isnan(value) or (is_categorical[feature] and not equal_edge_count)
            value_bin = 2 * lower_edge_count + min(equal_edge_count, 1)
            counts[feature, HISTOGRAM_BIN_COUNT - 1 if is_missing_or_rare else value_bin] += 1


def get_drift_scores(prediction: Prediction) -> Array:
    """Return the monitored score: a binary classifier's probability of class 1 if it has one, else the prediction."""
    if prediction.probabilities is not None and prediction.probabilities.shape[1] == 2:
        return prediction.probabilities[:, 1]
    return prediction.y_pred


class DriftFeatures:
    """The monitored features of a model, in order: numeric values, categories, text lengths, and the score.

    Datetime columns are not monitored, since their values are expected to advance.

    Attributes:
        column_names: the input columns.
        feature_to_column: for each feature except the score, its index in `column_names`.
        is_categorical: for each feature including the score, whether its values are category indices.
    """

    def __init__(self, preprocessor: Preprocessor, width: int) -> None:
        columns = preprocessor.used_columns
        self.column_names = preprocessor.input_names
        if not self.column_names and width <= _MAX_MONITORED_WIDTH:
            self.column_names = list(map(str, range(width)))
        self._numeric_indices = np.arange(0 if columns else len(self.column_names))
        numeric_columns = self._numeric_indices.tolist()
        offset = 0
        for column_index, column in enumerate(columns):
            input_count = len(column.get_numeric_inputs())
            if column.kind in ("numeric", "vector"):
                indices = np.arange(offset, offset + input_count, math.ceil(input_count / _MAX_MONITORED_COORDINATES))
                self._numeric_indices = np.append(self._numeric_indices, indices)
                numeric_columns += [column_index] * len(indices)
            offset += input_count
        categorical_columns = [index for index, column in enumerate(columns) if column.kind == "categorical"]
        text_columns = [index for index, column in enumerate(columns) if column.kind == "text"]
        self.feature_to_column = np.array(numeric_columns + categorical_columns + text_columns, np.int64)
        self.is_categorical = np.append(np.isin(self.feature_to_column, categorical_columns), False)

    def _extract_from_matrices(self, matrices: Sequence[Matrix], stride: int) -> list[Array]:
        width = len(self._numeric_indices)
        if not width:
            return []
        samples = [X if stride == 1 and X.shape[1] == width else X[::stride, :width] for X in matrices]
        return [np.concatenate([X.toarray() if sparse.issparse(X) else X for X in samples]).T]

    def _extract_from_tables(self, batches: Sequence[EncodedBatch], stride: int) -> list[Array]:
        numbers = np.concatenate([batch.numbers[::stride] for batch in batches])[:, self._numeric_indices].T
        categories = zip(*(batch.category_indices for batch in batches), strict=True)
        text_lengths = zip(*([text.lengths for text in batch.encoded_texts] for batch in batches), strict=True)
        return [numbers, *(np.concatenate(arrays)[::stride] for arrays in (*categories, *text_lengths))]

    def extract(self, batches: Sequence[ParsedRows], scores: Array, stride: int = 1) -> Array:
        """Return the features' values, of shape (n_features, n_rows). A `stride` above 1 requires a single batch.

        The values are float32, so that equality with a bin edge does not depend on the input's dtype.
        """
        extract = self._extract_from_tables if isinstance(batches[0], EncodedBatch) else self._extract_from_matrices
        values = extract(batches, stride)
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(np.vstack([*values, scores[::stride]]), np.float32)


def compute_bin_edges(values: Array, is_categorical: Array) -> Array:
    """Return each feature's quantiles, or the indices of its most frequent categories."""
    sorted_values = np.sort(values, axis=1)  # NaN sorts last.
    non_missing_counts = np.count_nonzero(~np.isnan(values), axis=1)
    edge_numbers = np.arange(1, HISTOGRAM_EDGE_COUNT + 1)
    quantile_indices = non_missing_counts[:, None] * edge_numbers // (HISTOGRAM_EDGE_COUNT + 1)
    edges = np.nan_to_num(np.take_along_axis(sorted_values, quantile_indices, axis=1))
    for feature in np.flatnonzero(is_categorical):
        categories, counts = np.unique(values[feature], return_counts=True)
        frequent = np.where((counts >= _MIN_CATEGORY_ROWS) & (categories >= 0), categories, _UNUSED_EDGE)
        frequent = np.append(frequent[np.argsort(-counts, kind="stable")], [_UNUSED_EDGE] * HISTOGRAM_EDGE_COUNT)
        edges[feature] = np.sort(frequent[:HISTOGRAM_EDGE_COUNT])
    return edges


def compute_bin_counts(values: Array, edges: Array, is_categorical: Array) -> Array:
    """Return the histogram of each feature in `values`, which has the shape (n_features, n_rows)."""
    counts = np.zeros((len(values), HISTOGRAM_BIN_COUNT), np.int64)
    _update_histograms(values, edges, is_categorical, counts)
    return counts


def compute_score_histogram(scores: Array) -> tuple[Array, Array]:
    """Return the bin edges and counts of `scores`, with edges evenly spaced from the 1st to the 99th percentile."""
    with np.errstate(over="ignore"):
        values = np.nan_to_num(scores.astype(np.float32))
    low, high = np.quantile(values.astype(np.float64), [0.01, 0.99])
    if low == high:
        low, high = values.min(), values.max()
    edges = np.linspace(float(low), float(high), HISTOGRAM_EDGE_COUNT + 2)[None, 1:-1].astype(np.float32)
    return edges, compute_bin_counts(values[None], edges, np.array([False]))


class DriftDetector:
    """Compares histograms of new rows with those in a model's summary. The caller owns `counts`, so it is stateless."""

    def __init__(self, features: DriftFeatures, summary: TrainingSummary) -> None:
        self.features = features
        with np.errstate(over="ignore"):
            self._edges = summary.edges.reshape(-1, HISTOGRAM_EDGE_COUNT).astype(np.float32)
        self._training_counts = summary.counts.reshape(-1, HISTOGRAM_BIN_COUNT).astype(np.float64)
        if len(self._edges) != len(features.is_categorical):
            raise ValueError("the number of histograms in the summary does not match the columns")

    def create_counts(self) -> Array:
        """Return empty histograms, of shape (n_features, HISTOGRAM_BIN_COUNT)."""
        return np.zeros(self._training_counts.shape, np.int64)

    def count_values(self, values: Array, counts: Array) -> None:
        """Add `values`, of shape (n_features, n_rows), to `counts`."""
        _update_histograms(values, self._edges, self.features.is_categorical, counts)

    def count_rows(self, parsed_rows: ParsedRows, scores: Array, counts: Array) -> None:
        """Add a batch of rows to `counts`, subsampled evenly if it has over `_MAX_EXTRACTED_VALUES` values."""
        stride = 1 + len(scores) * len(counts) // _MAX_EXTRACTED_VALUES
        self.count_values(self.features.extract([parsed_rows], scores, stride), counts)

    def compute_report(self, counts: Array) -> DriftReport:
        """Return each column's shift, and flag those that are significant.

        The threshold comes from the Dvoretzky-Kiefer-Wolfowitz inequality, with a Bonferroni correction.
        """
        row_count = int(counts[-1].sum())
        training_row_counts = self._training_counts.sum(axis=1)
        differences = counts / row_count - self._training_counts / training_row_counts[:, None]
        feature_shifts = np.maximum(np.abs(differences), np.abs(differences.cumsum(axis=1))).max(axis=1).clip(max=1)
        variance = 1 / row_count + 1 / _EFFECTIVE_SOURCE_ROWS + 1 / training_row_counts[0]
        threshold = math.sqrt(math.log(2 * len(feature_shifts) / _FALSE_POSITIVE_RATE) / 2 * variance)
        column_shifts = np.zeros(len(self.features.column_names))
        np.maximum.at(column_shifts, self.features.feature_to_column, feature_shifts[:-1])
        shift = dict(zip(self.features.column_names, column_shifts.tolist(), strict=True))
        shifted = sorted((name for name in shift if shift[name] > threshold), key=lambda name: -shift[name])
        score_shift = float(np.abs(differences[-1].cumsum()[: 2 * HISTOGRAM_EDGE_COUNT]).mean())
        return DriftReport(rows=row_count, shift=shift, shifted=shifted, score_shift=score_shift)


def _estimate_retained_bytes(parsed_rows: ParsedRows) -> int:
    """Estimate the memory that a reference to `parsed_rows` keeps allocated."""
    if isinstance(parsed_rows, np.ndarray):
        return _OBJECT_BYTES + parsed_rows.nbytes
    if not isinstance(parsed_rows, EncodedBatch):  # A CSR matrix.
        return 5 * _OBJECT_BYTES + int(parsed_rows.data.nbytes + parsed_rows.indices.nbytes + parsed_rows.indptr.nbytes)
    byte_count = parsed_rows.numbers.nbytes + _OBJECT_BYTES * (4 + len(parsed_rows.category_indices))
    byte_count += _INDEX_BYTES * len(parsed_rows.category_indices) * len(parsed_rows.numbers)
    for text in parsed_rows.encoded_texts:
        for array in text.tfidf:  # It may be a view of a buffer that includes out-of-vocabulary terms.
            byte_count += 2 * _OBJECT_BYTES + (array if array.base is None else array.base).nbytes
    return byte_count


class DriftMonitor:
    """Tracks the drift of recently predicted rows, in at most `max_bytes` of memory. It is thread-safe."""

    def __init__(self, detector: DriftDetector) -> None:
        self._detector = detector
        self.max_bytes = _MAX_BUFFERED_BYTES + _HISTOGRAM_COPIES * detector.create_counts().nbytes
        feature_count = len(detector.features.is_categorical)
        self._max_sampled_rows = int(np.clip(_MAX_SAMPLED_VALUES // feature_count, 8, _MAX_SAMPLED_ROWS))
        self._max_buffered_rows = min(_MAX_BUFFERED_ROWS, self._max_sampled_rows)
        self._lock = threading.Lock()
        self._buffered_batches: list[ParsedRows] = []
        self._buffered_scores: list[Array] = []
        self._buffered_row_count = 0
        self._buffered_bytes = 0
        self._window_counts: list[Array] = []  # The histograms of up to two windows, oldest first.

    def _count_rows(self, batches: list[ParsedRows], scores: Array, stride: int = 1) -> None:
        if not self._window_counts or self._window_counts[-1][-1].sum() >= _WINDOW_ROWS:
            self._window_counts = [*self._window_counts[-1:], self._detector.create_counts()]
        self._detector.count_values(self._detector.features.extract(batches, scores, stride), self._window_counts[-1])

    def _flush_buffer(self) -> None:
        if self._buffered_row_count:
            self._count_rows(self._buffered_batches, np.concatenate(self._buffered_scores))
        self._buffered_batches = []
        self._buffered_scores = []
        self._buffered_row_count = 0
        self._buffered_bytes = 0

    def record(self, batches: list[ParsedRows], prediction: Prediction) -> None:
        """Record the rows of one request, or of several small ones, with the prediction for all of them."""
        row_count = len(prediction.y_pred)
        with self._lock:
            if len(batches) == 1 and row_count > self._max_sampled_rows:
                stride = math.ceil(row_count / self._max_sampled_rows)
                self._count_rows(batches, get_drift_scores(prediction), stride)
            elif row_count:
                self._buffered_batches += batches
                self._buffered_scores.append(get_drift_scores(prediction))
                self._buffered_row_count += row_count
                self._buffered_bytes += _OBJECT_BYTES + sum(map(_estimate_retained_bytes, batches))
                if self._buffered_row_count >= self._max_buffered_rows or self._buffered_bytes > _MAX_BUFFERED_BYTES:
                    self._flush_buffer()

    def compute_report(self) -> DriftReport | None:
        """Return the drift of the recent rows, or None if no rows were recorded."""
        with self._lock:
            self._flush_buffer()
            return self._detector.compute_report(np.sum(self._window_counts, axis=0)) if self._window_counts else None
